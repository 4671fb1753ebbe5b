package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/observe/internal/outcome"
	"github.com/belay-go/belay/resilience"
)

const (
	reviewEvery = 10 * time.Second
	maxWatches  = 1000           // of each rule
	forgetAfter = 24 * time.Hour // trouble that nothing more is heard of
	minTimings  = 5              // to judge a mean
)

// A topic is what a rule judges.
type topic struct {
	graph string
	subject
}

// A watch is the standing of one topic under one rule.
type watch struct {
	firing  bool
	heard   time.Time
	healthy time.Time // since when, while it is firing
	detail  string    // of the last alert
	streak  int
	window  *window
}

// judge applies the rules to an event. The caller holds mu.
func (a *Alerts) judge(e graph.Event) {
	about := func(kind Kind, name string) topic { return topic{e.Graph, subject{kind, name}} }
	if o, ok := outcome.Of(e); ok && (o.Kind == outcome.Model || o.Kind == outcome.Tool) {
		t, class := about(Kind(o.Kind), o.Name), resilience.Classify(o.Err)
		a.sample(HighLatency, t, o.Duration.Seconds())
		if o.Kind == outcome.Model && class != resilience.ClassContentFilter && class != resilience.ClassContextOverflow {
			a.sample(ModelFailures, t, oneIf(o.Err != nil))
		}
	}
	if call, ok := e.Data.(node.ToolCalled); ok && (call.Attempts > 0 || outcome.Fault(call)) {
		a.sample(ToolFailures, about(Tool, call.Tool), oneIf(outcome.Fault(call)))
	}
	switch e.Kind {
	case graph.Retrying:
		t := about(Kind(e.Unit), e.Name)
		if w := a.watch(RetriesInARow, t); w != nil {
			w.streak++
			if n := max(w.streak, e.Attempt); n > a.cfg.Retries { // one call's retries count, however the others fare
				a.raise(RetriesInARow, t, w, fmt.Sprintf("%d retries in a row, at node %.100q", n, e.Node))
			}
		}
	case graph.AttemptEnded:
		if w := a.watches[RetriesInARow][about(Kind(e.Unit), e.Name)]; w != nil && e.Err == nil {
			w.streak = 0
			w.mend()
		}
	case graph.BreakerChanged:
		t := about("breaker", e.Breaker.Name)
		for other := range a.watches[BreakerOpen] { // graphs can share a circuit
			if other.subject == t.subject {
				t = other
			}
		}
		if e.Breaker.State == resilience.Closed {
			a.watches[BreakerOpen][t].mend()
		} else if w := a.watch(BreakerOpen, t); w != nil && e.Breaker.State == resilience.Open {
			a.raise(BreakerOpen, t, w, fmt.Sprintf("opened after %d failures in a row", e.Breaker.Failures))
		}
	case graph.EffectChanged:
		if e.Effect.Note == "" {
			return
		}
		t := about("thread", e.Thread)
		if w := a.watch(CallHeld, t); w != nil {
			a.raise(CallHeld, t, w, fmt.Sprintf("a call was not sent, since effect %.100q is in doubt: resolve key %s", e.Effect.Name, e.Effect.Key))
		}
	case graph.RunStopped:
		if e.Status == graph.Running { // it was interrupted, which settles nothing
			return
		}
		a.sample(HighLatency, about("run", e.Graph), e.Duration.Seconds())
		if t := about("thread", e.Thread); e.Status != graph.Blocked {
			a.watches[RunBlocked][t].mend()
		} else if w := a.watch(RunBlocked, t); w != nil {
			a.raise(RunBlocked, t, w, blockage(e.Err))
		}
	}
}

func blockage(err error) string {
	if unknown, ok := errors.AsType[*graph.UnknownError](err); ok {
		return fmt.Sprintf("the outcome of effect %.100q is unknown: resolve key %s", unknown.Effect.Name, unknown.Effect.Key)
	}
	return "the outcome of an effect is unknown"
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// watch returns t's standing, or nil if the rule is muted or has no room.
func (a *Alerts) watch(rule Rule, t topic) *watch {
	w := a.watches[rule][t]
	switch {
	case w != nil:
	case slices.Contains(a.cfg.Mute, rule):
		return nil
	case len(a.watches[rule]) == maxWatches:
		a.missed++
		return nil
	default:
		if a.watches[rule] == nil {
			a.watches[rule] = map[topic]*watch{}
		}
		w = &watch{}
		a.watches[rule][t] = w
	}
	w.heard = time.Now()
	return w
}

func (a *Alerts) sample(rule Rule, t topic, value float64) {
	if w := a.watch(rule, t); w != nil {
		if w.window == nil {
			w.window = &window{began: time.Now(), width: a.cfg.Window / buckets}
		}
		w.window.add(value)
		a.weigh(rule, t, w)
	}
}

// weigh judges a window. Too few calls raise no alert, and silence ends none: in an
// outage, a breaker lets hardly any call through.
func (a *Alerts) weigh(rule Rule, t topic, w *watch) {
	limit, enough := a.cfg.ModelFailureRate, a.cfg.MinCalls
	switch rule {
	case ToolFailures:
		limit = a.cfg.ToolFailureRate
	case HighLatency:
		limit, enough = a.cfg.MeanLatency.Seconds(), min(enough, minTimings)
	}
	sum, n := w.window.total()
	switch mean := sum / float64(n); {
	case n == 0:
	case mean <= limit:
		w.mend()
	case w.firing:
		w.healthy = time.Time{}
	case n >= enough && rule == HighLatency:
		a.raise(rule, t, w, fmt.Sprintf("%d in %v took %.1fs on average, above %v", n, a.cfg.Window, mean, a.cfg.MeanLatency))
	case n >= enough:
		a.raise(rule, t, w, fmt.Sprintf("%.0f of %d calls in %v failed, above %.3g%%", sum, n, a.cfg.Window, 100*limit))
	}
}

// needsResolve reports whether the rule is about a thread that waits for a person to settle an effect.
func (r Rule) needsResolve() bool { return r == RunBlocked || r == CallHeld }

func (a *Alerts) raise(rule Rule, t topic, w *watch, detail string) {
	if !w.firing || rule.needsResolve() && detail != w.detail { // each effect needs its own answer
		a.send(rule, t, false, detail)
	}
	w.firing, w.detail, w.healthy = true, detail, time.Time{}
}

// mend notes that the trouble of w, which may be nil, is gone for now.
func (w *watch) mend() {
	if w != nil && w.firing && w.healthy.IsZero() {
		w.healthy = time.Now()
	}
}

func (a *Alerts) send(rule Rule, t topic, recovered bool, detail string) {
	for _, o := range a.outlets {
		o.push(Alert{Rule: rule, Graph: t.graph, Kind: t.kind, Name: t.name, Recovered: recovered, Detail: detail, Time: time.Now()})
	}
}

// review does what the passing of time calls for: it announces recoveries, and
// forgets what has gone quiet.
func (a *Alerts) review(ctx context.Context) {
	waiting := map[Rule][]topic{}
	a.mu.Lock()
	for rule, watches := range a.watches {
		for t, w := range watches {
			if w.window != nil {
				a.weigh(rule, t, w)
			}
			switch quiet := time.Since(w.heard); {
			case !w.healthy.IsZero() && time.Since(w.healthy) >= a.cfg.Recovery:
				a.send(rule, t, true, "back to normal since "+w.healthy.UTC().Format(time.RFC3339))
				w.firing, w.healthy = false, time.Time{}
			case !w.firing && quiet > a.cfg.Window, quiet > max(forgetAfter, a.cfg.Window):
				delete(watches, t)
			case rule.needsResolve() && w.firing && a.cfg.Store != nil:
				waiting[rule] = append(waiting[rule], t)
			}
		}
	}
	missed := a.missed
	a.missed = 0
	a.mu.Unlock()
	if missed > 0 {
		a.cfg.Logger.Warn("alerts: too many subjects to watch", "limit", maxWatches, "events_missed", missed)
	}
	for rule, topics := range waiting {
		a.revisit(ctx, rule, topics)
	}
}

// revisit asks the store about threads that were waiting for a person.
func (a *Alerts) revisit(ctx context.Context, rule Rule, threads []topic) {
	ctx, cancel := context.WithTimeout(ctx, reviewEvery)
	defer cancel()
	for _, t := range threads {
		row, err := a.cfg.Store.Thread(ctx, t.name)
		waits := row.Status == string(graph.Blocked)
		if rule == CallHeld {
			waits = row.Labels["effects"] == "unknown"
		}
		a.mu.Lock()
		switch w := a.watches[rule][t]; {
		case err == nil && waits:
			w.heard, w.healthy = time.Now(), time.Time{}
		case err == nil && row.Status != string(graph.Running), errors.Is(err, checkpoint.ErrNotFound):
			w.mend()
		}
		a.mu.Unlock()
	}
}
