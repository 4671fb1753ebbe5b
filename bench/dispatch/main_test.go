package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/testserver"
)

func TestMain(m *testing.M) {
	if isWorker() {
		main()
		os.Exit(0)
	}
	m.Run()
}

func TestEveryWorkloadHasAFigureForEachSystem(t *testing.T) {
	testserver.Program(t, "postgres")
	var table strings.Builder
	require.NoError(t, run(t.Context(), strings.Fields("-jobs 50 -time 120ms -systems belay,river-fast,dbos-fast"), &table, io.Discard))
	require.Contains(t, table.String(), statementRate)
	require.NotContains(t, table.String(), "| - ")
}

func TestUnknownSystemIsRefused(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), []string{"-systems", "nope"}, io.Discard, io.Discard), `"nope" is not one of`)
}
