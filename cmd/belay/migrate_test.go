package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMigrateUpgradesAStoreOfTheFirstRelease(t *testing.T) {
	released, err := os.ReadFile("../../graph/testdata/format1.sqlite")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "old.db")
	require.NoError(t, os.WriteFile(path, released, 0o600))

	d := newDesk(t)
	assert.Equal(t, migrateResult{Current: true}, decoded[migrateResult](d, "migrate", "--store", path))
	upgraded, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.False(t, bytes.Equal(released, upgraded))
	d.ok("verify", "--store", path)
}
