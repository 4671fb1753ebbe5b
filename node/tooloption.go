package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/resilience"
)

// ToolOption configures a [Tool].
type ToolOption func(*Tool)

// ReadOnly says that the tool changes nothing, so it is safe to retry, and to run
// again after a crash.
func ReadOnly() ToolOption { return func(t *Tool) { t.readOnly = true } }

// Idempotent says that the receiver drops repeats of the call's
// [graph.IdempotencyKey], so a write whose outcome is unknown is sent again.
func Idempotent() ToolOption { return func(t *Tool) { t.idempotent = true } }

// Check settles an unknown write by asking the receiver whether it landed. Its
// context has the write's [graph.IdempotencyKey]. A write that is not found once
// settle has passed is sent again; with a settle of 0 it blocks the run.
func Check[In, Out any](find func(context.Context, In) (out Out, found bool, err error), settle time.Duration) ToolOption {
	return func(t *Tool) {
		t.expect("the argument of Check", reflect.TypeFor[In](), t.in)
		t.expect("the result of Check", reflect.TypeFor[Out](), t.out)
		if find == nil || settle < 0 {
			t.mistakes = append(t.mistakes, errors.New("its Check is nil or has a negative settle time"))
		}
		t.settle = settle
		t.check = func(ctx context.Context, _ string, arguments json.RawMessage) (json.RawMessage, bool, error) {
			in, err := schema.Decode[In](arguments)
			if err != nil {
				return nil, false, err
			}
			out, found, err := find(ctx, in)
			return encodeResult(out), found, err
		}
	}
}

// OwnEffects says that the tool makes its writes through [graph.Effect]. Like a
// node, it may then run again, and can use [graph.Ask], [graph.Call] and the other
// recorded calls.
func OwnEffects() ToolOption { return func(t *Tool) { t.ownEffects = true } }

// OneRequest says that the tool makes a single request and changes nothing else. A
// refusing HTTP status, from [resilience.HTTPError], or a connection that was never made
// then proves that nothing was applied, and the call is retried if that may pass.
func OneRequest() ToolOption { return func(t *Tool) { t.oneRequest = true } }

// Formerly gives a tool's earlier names, so that the calls and the writes that threads
// stored under them go on. Models are offered only its present name.
func Formerly(names ...string) ToolOption {
	return func(t *Tool) { t.formerly = slices.Concat(t.formerly, names) }
}

// Repeatable lets a write run each time that it is asked for. By default one that has
// succeeded in this turn, or is in doubt, is not repeated with equal arguments, and the
// model is told why.
func Repeatable() ToolOption { return func(t *Tool) { t.repeatable = true } }

// Timeout bounds each attempt. The default is 30 s.
func Timeout(d time.Duration) ToolOption {
	return func(t *Tool) {
		if t.timeout = d; d <= 0 {
			t.mistakes = append(t.mistakes, errors.New("its Timeout is not positive"))
		}
	}
}

// Retry sets how outages are retried, where a repeat is safe. The default is 3
// attempts, and waits of 0.5 s doubling, plus up to 0.5 s. Its Before is the
// place to drop stale caches and connections.
func Retry(r resilience.Retry) ToolOption {
	if r.Base == 0 {
		r.Base, r.Spread = min(defaultToolBackoff, cmp.Or(r.Max, defaultToolBackoff)), cmp.Or(r.Spread, defaultToolBackoff)
	}
	return func(t *Tool) { t.retry = r }
}

// Breaker tunes the tool's circuit, which is named "tool:NAME" by default. Tools
// that use one service can share a name.
func Breaker(b resilience.Breaker) ToolOption {
	return func(t *Tool) {
		own := b
		own.Name = cmp.Or(b.Name, "tool:"+t.spec.Name)
		t.breaker = &own
	}
}

// Backup runs another tool with the same arguments when this one's attempts are
// spent or its circuit is open. It never follows a write that may have landed.
func Backup(other Tool) ToolOption { return func(t *Tool) { t.backup = &other } }

func (t *Tool) expect(what string, got, want reflect.Type) {
	if got != want {
		t.mistakes = append(t.mistakes, fmt.Errorf("%s is %v, and the tool's is %v", what, got, want))
	}
}
