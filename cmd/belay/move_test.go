package main

import (
	"bytes"
	"encoding/hex"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/internal/testserver"
)

func TestOldWorkerCannotPayAfterAMove(t *testing.T) {
	old, url := newDesk(t), testserver.Postgres(t).URL+"&password=hunter2"
	old.start("t", "pay", "")
	old.ok("resolve", "t", "--not-applied")
	old.refused(exitNotFound, "--create", "move", url)
	assert.Equal(t, copyResult{Threads: 1}, decoded[copyResult](old, "move", url, "--create"))

	_, err := old.graph.Drive(t.Context(), "t")
	require.ErrorIs(t, err, checkpoint.ErrMoved)
	assert.ErrorContains(t, err, "moved to postgres://127.0.0.1:")
	assert.NotContains(t, err.Error(), "hunter2")
	assert.EqualValues(t, 1, old.sends.Load())
	old.refused(exitConflict, "it was moved", "cancel", "t")
	old.refused(exitOK, "Warning: the store is closed: it was moved", "show", "t")

	moved := deskAt(t, url)
	moved.mended.Store(true)
	assert.Equal(t, "sent again", moved.finish("t").Receipt)
	old.ok("move", url)
	old.refused(exitConflict, "has been used", "move", url, "--undo")
}

func TestMoveCanBeTakenBack(t *testing.T) {
	key := bytes.Repeat([]byte{7}, keySize)
	d, secret := newDesk(t), newDesk(t, key)
	d.start("t", "ask", "")
	d.refused(exitConflict, "has not been moved", "move", secret.location, "--undo")
	d.env[keyVariable] = hex.EncodeToString(key)
	d.ok("move", secret.location, "--encrypt")
	d.ok("move", secret.location, "--encrypt", "--undo")
	delete(d.env, keyVariable)
	d.ok("answer", "t", "yes", "--yes")
	_, err := secret.graph.Drive(t.Context(), "t")
	require.ErrorIs(t, err, checkpoint.ErrMoved)

	t.Chdir(t.TempDir())
	d.ok("move", "lost.db", "--create")
	d.refused(exitConflict, string(filepath.Separator)+"lost.db", "cancel", "t")
	d.refused(exitUnconfirmed, "--yes", "unseal")
	d.ok("unseal", d.location, "--yes")
	assert.True(t, d.finish("t").Decision.Approve)
}

func TestCommandsDoNotMixPlainAndEncryptedData(t *testing.T) {
	key := bytes.Repeat([]byte{7}, keySize)
	plain, secret := newDesk(t), newDesk(t, key)
	plain.start("p", "ask", "")
	secret.start("s", "ask", "")
	secret.refused(exitUsage, keyVariable, "cancel", "s")
	secret.refused(exitUsage, keyVariable, "delete", "s", "--yes")
	plain.refused(exitUsage, "opened with no key", "copy", secret.location)
	assert.Equal(t, []string{"s"}, secret.threads())

	plain.env[keyVariable] = hex.EncodeToString(key)
	plain.refused(exitUsage, "not encrypted", "cancel", "p")
	snap, err := plain.graph.Run(t.Context(), "next", func(*job) {})
	require.NoError(t, err, "a stray key has not locked the program out")
	assert.Equal(t, graph.Done, snap.Status)
}
