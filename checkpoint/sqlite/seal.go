package sqlite

import (
	"context"
	"fmt"
	"strings"
)

// sealMessage is all that a program sees of the seal if it does not know of moves.
const sealMessage = "the store was moved, and is sealed"

// SetSealed seals with triggers, which cost an open store nothing and bind every
// program that has the file open.
func (s *store) SetSealed(ctx context.Context, sealed bool) error {
	return s.write(ctx, 0, change{apply: func(w *writer) error {
		if w.err == nil {
			_, w.err = w.conn.ExecContext(context.Background(), sealScript(sealed))
		}
		return nil
	}})
}

func sealScript(sealed bool) string {
	var script strings.Builder
	for _, table := range []string{"threads", "records", "mail", "items"} {
		for _, event := range []string{"INSERT", "UPDATE", "DELETE"} {
			name := "sealed_" + table + "_" + event
			if sealed {
				fmt.Fprintf(&script, "CREATE TRIGGER IF NOT EXISTS %s BEFORE %s ON %s BEGIN SELECT RAISE(ABORT, '%s'); END;", name, event, table, sealMessage)
			} else {
				fmt.Fprintf(&script, "DROP TRIGGER IF EXISTS %s;", name)
			}
		}
	}
	return script.String()
}
