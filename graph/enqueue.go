package graph

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/internal/decide"
	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/internal/journal"
)

// Enqueue adds a turn to a thread's mail, for Work to run after those before it, and returns
// its request id. It needs no lease, and the thread need not exist.
//
// Input edits an empty state, which is laid over the thread's when the turn begins: a field
// tagged "append" or "sum" is added to, maps merge by key, any other field that input has set
// is replaced, and the rest stay. To set a field to zero, use Clear.
//
// A turn waits behind a run that is Running, Sleeping, Waiting or Blocked, and gives up one
// that has Failed. With Supersede, it cancels the run and the turns before it.
func (g *Graph[S]) Enqueue(ctx context.Context, thread string, input func(*S), opts ...RunOption) (request string, err error) {
	cfg, err := g.configure(methodEnqueue, opts)
	if err != nil {
		return "", engine.InThread(thread, err)
	}
	turn, err := g.newTurn(input, cfg)
	if err == nil {
		request, err = g.enqueue(ctx, thread, turn, cfg)
	}
	return request, engine.InThread(thread, err)
}

func (g *Graph[S]) newTurn(input func(*S), cfg *runConfig) (*journal.Turn, error) {
	terms := cfg.terms
	turn := &journal.Turn{
		Clear: cfg.clear, Labels: cfg.labels, Limits: cfg.limits, NotBefore: journal.Stored(cfg.notBefore),
		Steer: cfg.steer, Supersede: cfg.supersede, Repeats: cfg.repeat,
		Meta: terms.Meta, KeepPlace: terms.KeepPlace, Preempt: terms.Preempt, From: terms.From, Proceed: terms.Proceed || terms.Dismiss,
		Append: terms.Append, Guest: terms.Guest, Dismiss: terms.Dismiss, Adopt: terms.Adopt, Ends: terms.Ends, Undo: terms.Undo,
	}
	switch {
	case turn.Steer && (turn.Supersede || turn.Proceed || turn.From != 0):
		return nil, fmt.Errorf("%w: a turn that steers cannot also supersede, proceed or fork", checkpoint.ErrInvalid)
	case turn.Proceed && turn.Supersede, cfg.answers != nil && (!turn.Proceed || turn.From != 0):
		return nil, fmt.Errorf("%w: an Answer goes with Proceed and without From, and Proceed without Supersede", checkpoint.ErrInvalid)
	}
	if err := checkLabels(turn.Labels); err != nil {
		return nil, err
	}
	s, codec := new(S), g.core.Codec
	if err := codec.Clear(s, turn.Clear); err != nil {
		return nil, fmt.Errorf("%w: Clear: %w", checkpoint.ErrInvalid, err)
	}
	if input == nil {
		return turn, nil
	}
	input(s)
	data, err := engine.CheckSize(codec.Encode(s))
	if err != nil {
		return nil, fmt.Errorf("the input: %w", err)
	}
	turn.Input = data
	return turn, nil
}

// checkLabels refuses now what the store would refuse when the turn begins.
func checkLabels(labels map[string]string) error {
	if len(labels) > checkpoint.MaxLabels {
		return fmt.Errorf("%w: there are %d labels, and the limit is %d", checkpoint.ErrInvalid, len(labels), checkpoint.MaxLabels)
	}
	for key, value := range labels {
		if err := cmp.Or(checkName("a label's key", cmp.Or(key, " ")), checkName("a label's value", cmp.Or(value, " "))); err != nil {
			return err
		}
	}
	return nil
}

func (ts *Threads) enqueue(ctx context.Context, thread string, turn *journal.Turn, cfg *runConfig) (string, error) {
	request := cmp.Or(cfg.request, rand.Text())
	l := &journal.Letter{ID: "turn/" + request, Request: request, Owner: turn.Labels[OwnerLabel], Turn: turn}
	if cfg.request != "" && turn.Input != nil {
		l.Mark = journal.Digest(turn.Input)
	}
	// A turn with an id of its own making is new, and costs no read.
	if cfg.request != "" && !cfg.terms.Fresh || cfg.terms.IfIdle || cfg.answers != nil {
		t, letters, err := ts.look(ctx, thread)
		if err == nil && t.Status != "" {
			err = cfg.checkOwner(t.Labels)
		}
		if err != nil {
			return "", err
		}
		if mark, repeat := earlierTurn(t, letters, request); repeat {
			return request, cfg.checkMark(mark, l)
		}
		if err := condition(l, t, letters, cfg); err != nil {
			return "", err
		}
	}
	waiting, err := ts.post(ctx, thread, l)
	switch {
	case err != nil:
		return "", err
	case waiting.Request == request:
		return request, cfg.checkMark(waiting.Mark, l)
	case turn.Replies != nil:
		return "", errAnswered(turn.Replies[0].Question)
	}
	return "", fmt.Errorf("%w: another request came first", ErrUnfinished)
}

// earlierTurn returns the mark of the turn that had this request id, if there was one.
func earlierTurn(t *journal.Thread, letters []*journal.Letter, request string) (mark string, found bool) {
	if r := t.Receipt(request); r != nil {
		return r.Mark, true
	}
	if i := slices.IndexFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil && l.Request == request }); i >= 0 {
		return letters[i].Mark, true
	}
	return "", t.Seen(request)
}

func (c *runConfig) checkMark(first string, l *journal.Letter) error {
	if c.anyInput || first == "" || l.Mark == "" || first == l.Mark {
		return nil
	}
	return fmt.Errorf("%w: %q: give each request its own id, or pass AnyInput if the input holds the time or a random id", ErrRequestReused, l.Request)
}

// condition holds a turn to the thread as it is. It then gives the letter an ID that any
// rival has too, so that only the first is posted.
func condition(l *journal.Letter, t *journal.Thread, letters []*journal.Letter, cfg *runConfig) (err error) {
	if cfg.terms.IfIdle {
		queued := slices.ContainsFunc(letters, func(l *journal.Letter) bool { return l.Turn != nil && l.Turn.Ends == "" && !t.Seen(l.Request) })
		if queued || !decide.Rests(t.Status) {
			return fmt.Errorf("%w: the thread has a run under way or queued", ErrUnfinished)
		}
		l.ID, l.Turn.IdleAt = "idle/"+strconv.Itoa(t.Drives), &t.Drives
	}
	if cfg.answers == nil {
		return nil
	}
	l.Turn.Replies, err = replies(t, letters, cfg.answers)
	if err == nil {
		l.ID = replyID(l.Turn.Replies[0].Question)
	}
	return err
}

// Steer lets an enqueued turn join the running one before its next step, without losing the
// step in hand. On a paused run it waits, and answers nothing. If the turn ends first, it
// begins the next.
func Steer() RunOption { return func(c *runConfig) { c.steer = true } }

// NotBefore delays an enqueued turn. It joins the queue when its time has come.
func NotBefore(t time.Time) RunOption { return func(c *runConfig) { c.notBefore = t } }

// Clear sets fields to zero before an enqueued turn's input is laid over them. Each is a Go
// path, such as "Order.Tags".
func Clear(fields ...string) RunOption {
	return func(c *runConfig) { c.clear = append(c.clear, fields...) }
}

// Terms are further ways to queue a turn, for those who write servers.
type Terms struct {
	// Meta is kept with the turn, and is the run's from when that takes it. See Here and Turns.
	Meta []byte
	// Fresh says that no turn has had the RequestID, which saves reading the thread.
	Fresh bool
	// IfIdle refuses the turn, with ErrUnfinished, while a run is under way or queued.
	IfIdle bool
	// KeepPlace makes the turns after it wait for its NotBefore too.
	KeepPlace bool
	// Preempt gives up a run that is Blocked or Waiting, but never one in an Await.
	Preempt bool
	// From is a checkpoint to Fork first. With no input, the turn is that fork.
	From int64
	// Proceed begins no run. It stores the input, if any, as Update would, and then goes on as
	// Resume would, with any Answer. With From, or after a cancel, the turn is a fork that has
	// the input as its edit.
	Proceed bool
	// Append names slices of the state that the input adds to, whatever their tags.
	Append []string
	// Guest refuses, with ErrReserved, a turn that would Proceed with nothing, or Dismiss, while
	// the run is Blocked or at a breakpoint that no guest's turn has set.
	Guest bool
	// Dismiss cancels the run that the turn finds, and begins none.
	Dismiss bool
	// Adopt makes the run that is under way the turn's own, and changes nothing else.
	Adopt bool
	// Ends is the request id of a turn whose run to cancel at once, if that is under way.
	Ends string
	// Undo then goes back to where that turn found the thread, before any other turn begins.
	// It is dropped if that turn began no run, or has had an effect.
	Undo bool
}

// OnTerms gives Enqueue its Terms.
func OnTerms(t Terms) RunOption { return func(c *runConfig) { c.terms, c.onTerms = t, true } }
