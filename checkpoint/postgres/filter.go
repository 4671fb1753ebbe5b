package postgres

import (
	"fmt"
	"strconv"
	"strings"
)

// A filter gathers the conditions of a query.
type filter struct {
	conditions string
	args       []any
}

// where adds a condition, which has a ? for each of the values.
func (f *filter) where(condition string, values ...any) {
	for _, value := range values {
		f.args = append(f.args, value)
		condition = strings.Replace(condition, "?", "$"+strconv.Itoa(len(f.args)), 1)
	}
	f.conditions += " AND " + condition
}

func (f *filter) query(selection, order string, limit int) (sql string, args []any) {
	args = append(f.args, limit)
	return fmt.Sprintf("%s WHERE :primary%s ORDER BY %s LIMIT $%d", selection, f.conditions, order, len(args)), args
}
