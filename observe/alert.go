package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
)

// Rule is a kind of trouble.
type Rule string

// The rules. AlertConfig has their thresholds.
const (
	ModelFailures Rule = "model_failures"
	ToolFailures  Rule = "tool_failures"
	RetriesInARow Rule = "retries_in_a_row"
	BreakerOpen   Rule = "breaker_open"
	HighLatency   Rule = "high_latency"
	RunBlocked    Rule = "run_blocked"
	CallHeld      Rule = "call_held"
)

// Alert says that trouble has begun, or has ended. It holds names and figures, and
// never a message, an argument or an error's text.
type Alert struct {
	Rule      Rule      `json:"rule"`
	Graph     string    `json:"graph"`
	Kind      Kind      `json:"kind"` // of Name: also "run", "thread", "breaker", or a graph.Unit
	Name      string    `json:"name"`
	Recovered bool      `json:"recovered"`
	Detail    string    `json:"detail"`
	Time      time.Time `json:"time"`
}

// String returns the alert as one line, with its names quoted and cut short.
func (a Alert) String() string {
	state := "ALERT"
	if a.Recovered {
		state = "RECOVERED"
	}
	return fmt.Sprintf("%s %s: %s %.100q in graph %.100q: %s", state, a.Rule, a.Kind, a.Name, a.Graph, a.Detail)
}

// digest is the text of a message for people.
func digest(alerts []Alert) string {
	const most = 15
	alerts = slices.Clone(alerts)
	late := func(a Alert) int { // an outage can block many runs, which must not hide its cause
		if a.Rule.needsResolve() {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(alerts, func(a, b Alert) int { return late(a) - late(b) })
	lines := []string{"Belay"}
	for _, a := range alerts[:min(len(alerts), most)] {
		lines = append(lines, a.Time.UTC().Format(time.RFC3339)+" "+a.String())
	}
	if len(alerts) > most {
		lines = append(lines, fmt.Sprintf("and %d more, which are in the log", len(alerts)-most))
	}
	return strings.Join(lines, "\n")
}

// AlertConfig sets the thresholds of the rules. The zero value has the defaults.
type AlertConfig struct {
	Window   time.Duration // over which rates and means are taken; default 5 min
	MinCalls int           // in the window, to judge a rate; default 20

	ModelFailureRate float64       // of a model's attempts; default 0.05
	ToolFailureRate  float64       // of a tool's calls, after their retries; default 0.1
	Retries          int           // in a row with no success between them; default 3
	MeanLatency      time.Duration // of at least 5 runs, or attempts of a model or tool; default 15 s

	// Recovery is how long trouble must stay away before that is announced, so that
	// what comes and goes makes one alert. The default is 1 min.
	Recovery time.Duration
	// Mute turns rules off.
	Mute []Rule
	// Store, if set, is read to notice blocked runs that are cancelled, or that go on
	// in another process, and held calls' effects that are resolved. It must be the store of every graph that is listened to.
	Store checkpoint.Store
	// Logger gets every alert, and the errors of notifiers. The default is slog.Default.
	Logger *slog.Logger
}

func (c *AlertConfig) complete() error {
	c.Window, c.MinCalls = cmp.Or(c.Window, 5*time.Minute), cmp.Or(c.MinCalls, 20)
	c.ModelFailureRate, c.ToolFailureRate = cmp.Or(c.ModelFailureRate, 0.05), cmp.Or(c.ToolFailureRate, 0.1)
	c.Retries, c.MeanLatency = cmp.Or(c.Retries, 3), cmp.Or(c.MeanLatency, 15*time.Second)
	c.Recovery, c.Logger, c.Mute = cmp.Or(c.Recovery, time.Minute), cmp.Or(c.Logger, slog.Default()), slices.Clone(c.Mute)
	for _, rate := range []float64{c.ModelFailureRate, c.ToolFailureRate} {
		if fraction := rate > 0 && rate < 1; !fraction {
			return fmt.Errorf("alerts: a failure rate of %v is not between 0 and 1: write 5%% as 0.05", rate)
		}
	}
	if c.Window < time.Second {
		return fmt.Errorf("alerts: a Window of %v is under a second", c.Window)
	}
	if c.MinCalls < 0 || c.Retries < 0 || c.MeanLatency < 0 || c.Recovery < 0 {
		return errors.New("alerts: MinCalls, Retries, MeanLatency or Recovery is negative: use Mute to turn a rule off")
	}
	return nil
}

// Alerts judges the events of this process by the rules. It sends one alert when
// trouble begins and one when it ends, in the background. One may serve several graphs.
type Alerts struct {
	cfg     AlertConfig
	outlets []*outlet
	closing context.CancelFunc // ends the reviews, and has the outlets finish
	abort   context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	watches map[Rule]map[topic]*watch
	missed  int // events of subjects that there was no room for
}

// NewAlerts starts alerting to the notifiers, and to the log. Call Close at the end.
func NewAlerts(cfg AlertConfig, to ...Notifier) (*Alerts, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(to, func(n Notifier) bool { return n == nil }) {
		return nil, errors.New("alerts: a notifier is nil")
	}
	a := &Alerts{cfg: cfg, watches: map[Rule]map[topic]*watch{}}
	var sending, open context.Context
	sending, a.abort = context.WithCancel(context.Background())
	open, a.closing = context.WithCancel(sending)
	for _, notify := range append([]Notifier{a.log}, to...) {
		o := &outlet{notify: notify, logger: cfg.Logger, ready: make(chan struct{}, 1)}
		a.outlets = append(a.outlets, o)
		a.running.Go(func() { o.run(sending, open) })
	}
	a.running.Go(func() {
		for sleep(open, reviewEvery) {
			a.review(open)
		}
	})
	return a, nil
}

// Listen is a graph.Listener. It does no I/O.
func (a *Alerts) Listen(_ context.Context, e graph.Event) {
	if e.Kind != graph.Token {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.judge(e)
	}
}

// Close tries once more to send what is waiting, until ctx ends, and stops.
func (a *Alerts) Close(ctx context.Context) error {
	defer a.abort()
	defer context.AfterFunc(ctx, a.abort)()
	a.closing()
	a.running.Wait()
	return ctx.Err()
}

func (a *Alerts) log(ctx context.Context, alerts []Alert) error {
	for _, x := range alerts {
		level, message := slog.LevelError, "alert"
		if x.Recovered {
			level, message = slog.LevelInfo, "recovered"
		}
		a.cfg.Logger.Log(ctx, level, message, "rule", x.Rule, "graph", x.Graph, "kind", x.Kind, "name", x.Name, "detail", x.Detail)
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
