package postgres

import (
	"context"
	"fmt"

	"github.com/belay-go/belay/checkpoint"
)

const (
	codeSealed       = "BL001"
	codeNotPermitted = "42501"

	unsealScript = `SET LOCAL synchronous_commit = on; DROP FUNCTION IF EXISTS belay.refuse_write CASCADE;`

	// Making a trigger waits for the writes that are under way. Every change to records
	// and labels also changes its thread's row, so three tables are enough.
	sealScript = unsealScript + `
		CREATE FUNCTION belay.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			RAISE 'the store was moved, and is sealed' USING ERRCODE = '` + codeSealed + `';
		END $$;
		CREATE TRIGGER sealed BEFORE INSERT OR UPDATE OR DELETE ON belay.threads EXECUTE FUNCTION belay.refuse_write();
		CREATE TRIGGER sealed BEFORE INSERT OR UPDATE OR DELETE ON belay.mail EXECUTE FUNCTION belay.refuse_write();
		CREATE TRIGGER sealed BEFORE INSERT OR UPDATE OR DELETE ON belay.items EXECUTE FUNCTION belay.refuse_write();`
)

// SetSealed seals with triggers, which cost an open store nothing and bind every
// program that is connected.
func (s *store) SetSealed(ctx context.Context, sealed bool) error {
	if txOf(ctx) != nil {
		return errInTx
	}
	script := unsealScript
	if sealed {
		script = sealScript
	}
	// With no arguments, the statements are sent together and share a transaction.
	_, err := s.pool.Exec(ctx, s.names.Replace(script))
	if hasCode(err, codeNotPermitted) {
		return fmt.Errorf("connect as the role that owns the store's tables: %w", err)
	}
	return s.leaveStandby(ctx, err)
}

// explainSeal turns the error of the seal's triggers into ErrMoved.
func explainSeal(err error) error {
	if hasCode(err, codeSealed) {
		return checkpoint.ErrMoved
	}
	return err
}
