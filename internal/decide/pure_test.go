package decide_test

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRulesUseNoClockIOOrLock(t *testing.T) {
	const module = "github.com/belay-go/belay/"
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	assert.Subset(t, []string{
		"bytes", "cmp", "encoding/json", "errors", "fmt", "iter", "maps", "slices", "strings", "time",
		module + "checkpoint", module + "internal/journal", module + "internal/sentinel", module + "internal/state", module + "resilience",
	}, pkg.Imports)

	// Of the packages that have an impure side, only these names may be used.
	pure := map[string][]string{
		"time":       {"Duration", "UnixMicro", "Microsecond", "Millisecond", "Second", "Minute", "Hour"},
		"fmt":        {"Errorf", "Sprintf"},
		"json":       {"RawMessage"},
		"checkpoint": {"OwnerLabel", "MaxLabels", "ErrInvalid"},
	}
	files := token.NewFileSet()
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(files, name, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			switch n := node.(type) {
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s: a goroutine or a channel", files.Position(n.Pos()))
			case *ast.SelectorExpr:
				if from, ok := n.X.(*ast.Ident); ok && pure[from.Name] != nil {
					assert.Contains(t, pure[from.Name], n.Sel.Name, files.Position(n.Pos()).String())
				}
			}
		}
	}
}
