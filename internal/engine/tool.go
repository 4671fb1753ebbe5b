package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/journal"
	"github.com/belay-go/belay/internal/session"
)

// A serving is a tool call, while the function that serves it runs.
type serving struct {
	decide.Call
	attempt *attempt
	outer   *serving

	repeat decide.Repeat // guarded; set once the call has been turned away
}

type servingKey struct{}

// errRepeat is what an effect returns when its tool call is turned away.
var errRepeat = errors.New("the tool call repeats an earlier one, and was not run")

// served returns the tool call that a's effects are made for, or nil.
func (a *attempt) served(ctx context.Context) *serving {
	s, _ := ctx.Value(servingKey{}).(*serving)
	if s == nil || s.attempt.d != a.d || a.sending {
		return nil
	}
	return s
}

// Served is how a tool call stands.
type Served struct {
	// Repeat, if set, says why the model gets earlier effects in place of a new result.
	Repeat decide.RepeatKind
	// Stale says that the user has spoken, or another write has succeeded, since those.
	// The model may then confirm that it means the call.
	Stale bool
	// Earlier is the effects of other calls that this one was told of or took over.
	Earlier []EffectRecord
	// Within is the effects that it made, itself or through the calls within it.
	Within []EffectRecord
	// Questioned says, of the call that is running, that this turn has put an equal one to a person.
	Questioned bool
}

func viewServed(t *journal.Thread, call string, repeat decide.Repeat) Served {
	view := Served{Repeat: repeat.Kind, Stale: repeat.Stale}
	for _, e := range t.Serving(call) {
		if e.MadeBy(call) {
			view.Within = append(view.Within, ViewEffect(e))
		} else {
			view.Earlier = append(view.Earlier, ViewEffect(e))
		}
	}
	return view
}

// Recall returns what the ledger knows of the tool call with this Ref. With none, it
// returns what the calls of the running node or item stand for.
func Recall(ctx context.Context, ref string) (view Served) {
	View(ctx, func(r Running) {
		var within []*journal.Effect
		switch {
		case r.Over:
		case ref != "":
			view, within = viewServed(r.Thread, r.CallID(ref), decide.Repeat{}), r.Nested(ref)
		default:
			for _, c := range r.Scope.Children {
				within = append(within, r.Held(c)...)
			}
			s := current(ctx).served(ctx)
			view.Questioned = s != nil && decide.Questioned(r.Thread, &s.Call)
		}
		for _, e := range within {
			view.Within = append(view.Within, ViewEffect(e))
		}
	})
	return view
}

// Serve calls fn for a tool call, unless that repeats an earlier one. Confirms is the
// Ref of a call that this one repeats on purpose, or empty.
func Serve(ctx context.Context, c decide.Call, confirms string, fn func(context.Context) error) (view Served, err error) {
	a := current(ctx)
	if a == nil || a.number == 0 {
		return Served{}, errOutsideNode
	}
	c.ID, c.Asked = IdempotencyKey(ctx), a.scope.Visit().Planned
	s := &serving{Call: c, attempt: a, outer: a.served(ctx)}
	if s.outer != nil {
		s.Outer = cmp.Or(s.outer.Outer, s.outer.Ref)
		s.Delegated = cmp.Or(s.outer.Delegated, s.outer.Asked)
	}
	// Each effect asks again. Asking now spares a question about a write that is done.
	var turnedAway bool
	a.d.session.With(func(tx session.Tx) {
		s.Confirms = tx.CallID(confirms)
		if len(a.scope.Children) == 0 {
			s.repeat, _ = decide.Precedent(tx.Thread, &s.Call, Now())
		}
		if s.repeat.Kind == decide.Underway { // it may have ended by the time that this call has its turn
			s.repeat = decide.Repeat{}
		}
		turnedAway = s.repeat.Kind != ""
	})
	if !turnedAway {
		defer s.leaveTurn()
		err = fn(context.WithValue(ctx, servingKey{}, s))
	}

	var doubtful []journal.Effect
	editErr := a.edit(func(tx session.Tx) error {
		repeat := s.repeat
		switch {
		case repeat.Kind != "" && a.halt == nil && a.mismatch == nil:
			tx.Record(s.tell())
			err = nil
		case err == nil:
			repeat = decide.Inheritance(tx.Thread, c.ID)
		default:
			repeat = decide.Repeat{}
		}
		if repeat.Kind == decide.Doubtful {
			doubtful = append(doubtful, *repeat.Effects[0])
			tx.Summarise()
		}
		view = viewServed(tx.Thread, c.ID, repeat)
		return nil
	})
	if editErr != nil {
		return view, editErr
	}
	for _, e := range doubtful {
		if err := a.reportTurnedAway(ctx, &e); err != nil {
			return view, err
		}
	}
	return view, err
}

func (s *serving) tell() *journal.Tell {
	op := &journal.Tell{Scope: s.attempt.scope.ID, Call: s.Call.Call, Keys: journal.Keys(s.repeat.Effects)}
	if s.repeat.Kind == decide.Overtaken || s.repeat.Kind == decide.Underway { // those effects do not answer it
		op.Call.Digests = nil
		op.Aside = slices.ContainsFunc(s.repeat.Effects, func(e *journal.Effect) bool { return !e.Intent.Tool })
	}
	return op
}

// reportTurnedAway lets a tool's author know that its error has kept a call from running.
func (a *attempt) reportTurnedAway(ctx context.Context, e *journal.Effect) error {
	if err := a.save(); err != nil {
		return err
	}
	record := ViewEffect(e)
	if !a.d.shared.Listeners.Any() {
		slog.WarnContext(ctx, turnedAwayNote, "thread", a.d.session.ID(), "effect", record.Name, "key", record.Key)
	}
	a.d.emit(ctx, a.scope, Event{Kind: EffectChanged, Attempt: e.Sends, Effect: &record})
	return nil
}

const turnedAwayNote = "an equal call was not sent, since this one may have taken effect: Resolve it, and have the tool return resilience.Refused when it has changed nothing"

// takeTurn waits until no equal call is making effects, as one may be in a parallel child.
func (s *serving) takeTurn(ctx context.Context, a *attempt) error {
	if s == nil || s.Repeatable {
		return nil
	}
	d := a.d
	taken := d.await(ctx, func(session.Tx) bool {
		if slices.ContainsFunc(d.servings, s.waitsFor) {
			return false
		}
		if !slices.Contains(d.servings, s) {
			d.servings = append(d.servings, s)
		}
		return true
	})
	if !taken {
		return a.interrupted(ctx)
	}
	return nil
}

func (s *serving) waitsFor(other *serving) bool {
	for own := s; own != nil; own = own.outer {
		if own == other {
			return false
		}
	}
	return other.Tool == s.Tool && slices.ContainsFunc(s.Digests, func(digest string) bool { return slices.Contains(other.Digests, digest) })
}

func (s *serving) leaveTurn() {
	d := s.attempt.d
	d.session.With(func(session.Tx) {
		d.servings = slices.DeleteFunc(d.servings, func(other *serving) bool { return other == s })
	})
}

// await reports whether done, which is called as With would call it, came true before ctx ended.
func (d *Driver) await(ctx context.Context, done func(session.Tx) bool) (ok bool) {
	defer context.AfterFunc(ctx, func() { d.session.With(func(session.Tx) {}) })()
	d.session.Await(func(tx session.Tx) bool {
		ok = done(tx)
		return ok || ctx.Err() != nil
	})
	return ok
}

// Abandon releases the effects of the child graph that the running node called with this id.
// With no id, it releases those of the tool calls that the node's graph has made.
func Abandon(ctx context.Context, id string) {
	if a := current(ctx); a != nil {
		_ = a.edit(func(tx session.Tx) error { // an attempt that has ended commits nothing
			if id == "" {
				tx.Record(decide.FallShort(tx.Thread, a.scope.Visit(), Now())...)
			} else if child := a.scope.Child(journal.KindCall, id); child != nil {
				tx.Record(decide.Abandon(tx.Thread, child, Now())...)
			}
			return nil
		})
	}
}
