package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
)

// ErrMoved is an ErrClosed for a write to a store that Move has closed: its source,
// or a destination that is not complete.
var ErrMoved = fmt.Errorf("%w: it was moved", ErrClosed)

// A Sealer is a Store that can be the source of a Move. The stores in this module
// are Sealers, and Guard and Encrypt pass the method on.
type Sealer interface {
	// SetSealed durably seals or unseals the store. Once it has returned from sealing,
	// no process changes a thread, a lease, a message or an item: a call that would, even
	// one that began earlier, returns ErrMoved. Reads go on. It may be repeated.
	SetSealed(ctx context.Context, sealed bool) error
}

// checkSealer looks through this package's wrappers, which have the method whether
// or not the store beneath does.
func checkSealer(s Store) error {
	switch s := s.(type) {
	case *guard:
		return checkSealer(s.s)
	case *encrypted:
		return checkSealer(s.Store)
	case Sealer:
		return nil
	}
	return invalid("a %T cannot be sealed: implement checkpoint.Sealer, or stop all that uses it and use Copy", s)
}

func setSealed(ctx context.Context, s Store, sealed bool) error {
	if err := checkSealer(s); err != nil {
		return err
	}
	return s.(Sealer).SetSealed(ctx, sealed)
}

// MoveOptions adjusts Move.
type MoveOptions struct {
	Destination string           // dst's path or URL, which src's errors give without its credentials
	Progress    func(CopyReport) // as in CopyOptions
}

const leasePoll = 250 * time.Millisecond

// Move seals src, copies it to the empty store dst, checks that the two are equal,
// and only then opens dst. From then on, a write to src gets ErrMoved. Nothing is
// deleted from it.
//
// It returns ErrBusy if a thread of src is being driven. A driver that starts too
// late for that is stopped by the seal, and Move waits until its lease has run out.
//
// A Move that fails or is interrupted may leave both stores closed, but never both
// open. Call it again with the same stores to finish, or call UndoMove.
func Move(ctx context.Context, dst, src Store, options MoveOptions) (CopyReport, error) {
	move, err := beginMove(ctx, dst, src, publicName(options.Destination))
	if err != nil {
		return CopyReport{}, fmt.Errorf("move: %w", err)
	}
	if move.Stage == arrived {
		return CopyReport{}, nil
	}
	report, err := finishMove(asMover(ctx, move.ID), dst, src, move, options.Progress)
	if err != nil {
		return report, fmt.Errorf("move: %w; nothing is lost, but both stores stay closed until the move is run again or undone", err)
	}
	return report, nil
}

// beginMove closes both stores, unless that is done, and returns dst's state.
func beginMove(ctx context.Context, dst, src Store, name string) (moveState, error) {
	to, from, err := readMoves(ctx, dst, src)
	if err != nil {
		return to, err
	}
	if from.Stage == departed {
		if !to.isDestinationOf(from) {
			return to, fmt.Errorf("the source has another destination: %w", from.refusal(ctx))
		}
		if to.isUndone() {
			return to, fmt.Errorf("%w: this move is partly undone: undo it again", ErrConflict)
		}
		return to, nil
	}
	if err := checkSource(ctx, src); err != nil {
		return to, fmt.Errorf("the source: %w", err)
	}
	if err := checkEmpty(ctx, dst, to); err != nil {
		return to, fmt.Errorf("the destination: %w", err)
	}

	// The destination goes first, so that a source never names a move that no store can finish.
	to = moveState{ID: rand.Text(), version: to.version}
	if err := to.advance(ctx, dst, filling); err != nil {
		return to, err
	}
	if err := prepareCopy(asMover(ctx, to.ID), dst, src, nil); err != nil {
		return to, errors.Join(err, dst.Remove(ctx, moveNote, to.version))
	}
	from = moveState{ID: to.ID, To: name, version: from.version}
	err = from.advance(ctx, src, departed)
	if errors.Is(err, ErrConflict) {
		err = fmt.Errorf("the two stores are the same, or another move has begun: %w", err)
		return to, errors.Join(err, dst.Remove(ctx, moveNote, to.version))
	}
	return to, err
}

func readMoves(ctx context.Context, dst, src Store) (to, from moveState, err error) {
	to, err = readMove(ctx, dst)
	if err != nil {
		return to, from, err
	}
	from, err = readMove(ctx, src)
	return to, from, err
}

func checkSource(ctx context.Context, src Store) error {
	if err := checkWritable(asKeyed(ctx), src); err != nil {
		return err
	}
	if err := checkSealer(src); err != nil {
		return err
	}
	return checkIdle(ctx, src)
}

// checkEmpty accepts an empty store that is open, or that an interrupted move closed.
func checkEmpty(ctx context.Context, dst Store, state moveState) error {
	if !state.isOpen() && state.Stage != filling {
		return state.refusal(ctx)
	}
	rows, err := dst.List(ctx, Query{Limit: 1})
	if err != nil {
		return err
	}
	items, err := scanData(ctx, dst, "", "", 1)
	if err != nil {
		return err
	}
	mail, err := dst.Mail(ctx, MailQuery{Limit: 1})
	if err != nil {
		return err
	}
	if len(rows) > 0 || len(items) > 0 || len(mail) > 0 {
		return fmt.Errorf("%w: it is not empty: move to a new store", ErrConflict)
	}
	return nil
}

// checkIdle returns ErrBusy if a thread is being driven.
func checkIdle(ctx context.Context, s Store) error {
	for q := (Query{Limit: copyPage}); ; {
		rows, err := s.List(ctx, q)
		if err != nil {
			return err
		}
		for _, t := range rows {
			if t.Held {
				return fmt.Errorf("%w %q: stop the programs that use the store, and let their leases run out", ErrBusy, t.ID)
			}
			q.After = Cursor{Updated: t.Updated, ID: t.ID}
		}
		if len(rows) < q.Limit {
			return nil
		}
	}
}

// awaitIdle waits out the leases of a sealed store. Until then a driver may still
// be sending an effect, and one in the destination could not tell if it had landed.
func awaitIdle(ctx context.Context, s Store) error {
	for {
		err := checkIdle(ctx, s)
		if !errors.Is(err, ErrBusy) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(leasePoll):
		}
	}
}

func finishMove(ctx context.Context, dst, src Store, move moveState, progress func(CopyReport)) (CopyReport, error) {
	if err := setSealed(ctx, src, true); err != nil {
		return CopyReport{}, err
	}
	report, err := copyAll(ctx, dst, src, CopyOptions{Progress: progress})
	if err != nil {
		return report, err
	}
	if err := compare(ctx, dst, src); err != nil {
		return report, fmt.Errorf("verify: %w", err)
	}
	if err := awaitIdle(ctx, src); err != nil {
		return report, err
	}
	return report, move.advance(ctx, dst, arrived)
}

// UndoMove closes dst for good and opens src again, after a Move of the same two
// stores, finished or not. If dst has been used since, it returns ErrConflict or
// ErrBusy and leaves dst open, as src would repeat what was done there. If it is
// interrupted, call it again.
func UndoMove(ctx context.Context, dst, src Store) error {
	if err := undoMove(ctx, dst, src); err != nil {
		return fmt.Errorf("undo the move: %w", err)
	}
	return nil
}

func undoMove(ctx context.Context, dst, src Store) error {
	to, from, err := readMoves(ctx, dst, src)
	switch {
	case err != nil:
		return err
	case from.Stage != departed && to.isUndone():
		return nil
	case from.Stage != departed:
		return fmt.Errorf("%w: the source has not been moved", ErrConflict)
	case !to.isDestinationOf(from):
		return fmt.Errorf("%w: the source was moved to %s, and this destination does not hold that move", ErrConflict, from.To)
	case to.Stage == filling:
		err = to.advance(ctx, dst, abandoned)
	case to.Stage == arrived:
		err = recall(ctx, dst, src, to)
	case to.Stage == recalled:
		err = sealUnused(ctx, dst, src, to)
	}
	if err != nil {
		return err
	}
	return Unseal(ctx, src)
}

// recall closes a destination that has been open, unless it was used.
func recall(ctx context.Context, dst, src Store, state moveState) error {
	if err := checkSealer(dst); err != nil {
		return err
	}
	// One that is plainly in use is not disturbed by a seal.
	if err := checkUnused(ctx, dst, src); err != nil {
		return err
	}
	if err := state.advance(ctx, dst, recalled); err != nil {
		return err
	}
	return sealUnused(ctx, dst, src, state)
}

// sealUnused seals dst, and opens it again if it was used up to that moment.
func sealUnused(ctx context.Context, dst, src Store, state moveState) error {
	if err := setSealed(ctx, dst, true); err != nil {
		return err
	}
	used := checkUnused(ctx, dst, src)
	if !errors.Is(used, ErrConflict) && !errors.Is(used, ErrBusy) {
		return used
	}
	// If another undo has opened src meanwhile, it is src that has changed.
	from, err := readMove(ctx, src)
	if err != nil || !state.isDestinationOf(from) {
		return errors.Join(used, err)
	}
	if err := setSealed(ctx, dst, false); err != nil {
		return err
	}
	return errors.Join(used, state.advance(ctx, dst, arrived))
}

func checkUnused(ctx context.Context, dst, src Store) error {
	if err := checkIdle(ctx, dst); err != nil {
		return fmt.Errorf("the destination: %w", err)
	}
	err := compare(ctx, dst, src)
	if errors.Is(err, ErrConflict) {
		return fmt.Errorf("the destination has been used, so move it to a new store instead: %w", err)
	}
	return err
}

// Unseal opens a store that a Move has closed, whatever has become of the other
// store. If that one is or was in use, threads repeat their effects, so prefer
// UndoMove unless it is gone.
func Unseal(ctx context.Context, s Store) error {
	if checkSealer(s) == nil {
		if err := setSealed(ctx, s, false); err != nil {
			return err
		}
	}
	state, err := readMove(ctx, s)
	if err != nil || state.isOpen() {
		return err
	}
	return s.Remove(ctx, moveNote, state.version)
}
