package graph

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/belay-go/belay/internal/engine"
	"github.com/belay-go/belay/resilience"
)

// Log returns a listener that writes one line an event: Error for a run that
// fails or blocks, Warn for retries, timeouts, abandoned work, unknown effects and
// breakers, Info for the rest of a run's progress, and Debug for attempts and
// checkpoints. It writes no state, input, result or token. Custom data is written
// only if it is a slog.LogValuer, which decides what shows, under its String if it
// has one. A nil logger means slog.Default.
func Log(logger *slog.Logger) Listener {
	return func(ctx context.Context, e Event) {
		l := logger
		if l == nil {
			l = slog.Default()
		}
		_, loggable := e.Data.(slog.LogValuer)
		if level := levelOf(e); e.Kind != Token && (e.Kind != Custom || loggable) && l.Enabled(ctx, level) {
			message := string(e.Kind)
			if name, ok := e.Data.(fmt.Stringer); ok && e.Kind == Custom {
				message = name.String()
			}
			l.LogAttrs(ctx, level, message, attrsOf(e)...)
		}
	}
}

var query = regexp.MustCompile(`(https?://[^\s"?]*\?)[^\s"]+`)

// logText drops the queries that net/http puts in its errors, which hold users' words.
func logText(text string) string { return query.ReplaceAllString(engine.Clip(text), "${1}…") }

func levelOf(e Event) slog.Level {
	switch e.Kind {
	case RunStopped:
		if e.Status == Failed || e.Status == Blocked {
			return slog.LevelError
		} else if e.Err != nil {
			return slog.LevelWarn
		}
	case Retrying, TimedOut, Abandoned, BreakerChanged:
		return slog.LevelWarn
	case NodeFinished:
		if e.Err != nil {
			return slog.LevelWarn
		}
	case EffectChanged:
		if e.Effect.Status == EffectUnknown || e.Effect.Note != "" {
			return slog.LevelWarn
		}
	case AttemptStarted, AttemptEnded, Checkpointed, Withdrawn:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

func attrsOf(e Event) []slog.Attr {
	attrs := []slog.Attr{slog.String("graph", e.Graph), slog.String("thread", e.Thread), slog.Int("run", e.Run)}
	add := func(set bool, more ...slog.Attr) {
		if set {
			attrs = append(attrs, more...)
		}
	}
	add(e.Step != 0, slog.Int("step", e.Step))
	add(e.Node != "", slog.String("node", e.Node))
	add(e.Path != e.Node, slog.String("path", e.Path))
	add(e.Attempt != 0, slog.Int("attempt", e.Attempt))
	add(e.MaxAttempts != 0, slog.Int("max_attempts", e.MaxAttempts))
	add(e.Wait != 0, slog.Duration("wait", e.Wait))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.Status != "", slog.String("status", string(e.Status)))
	add(e.Checkpoint != 0, slog.Int64("checkpoint", e.Checkpoint))
	add(len(e.Next) > 0, slog.Any("next", e.Next))
	add(true, e.Notes...)
	if f := e.Effect; f != nil {
		add(true, slog.String("effect", f.Name), slog.String("key", f.Key), slog.String("status", string(f.Status)))
		add(f.Error != "", slog.String("error", logText(f.Error)))
		add(f.Note != "", slog.String("note", f.Note))
	}
	if q := e.Question; q != nil {
		add(true, slog.String("question", q.ID))
	}
	if b := e.Breaker; b != nil {
		add(true, slog.String("breaker", b.Name), slog.String("state", string(b.State)))
	}
	if data, ok := e.Data.(slog.LogValuer); ok && e.Kind == Custom {
		add(true, slog.Any("", data))
	}
	if e.Err != nil {
		class := resilience.Classify(e.Err)
		add(class != "", slog.String("class", string(class)))
		add(true, slog.String("error", logText(e.Err.Error())))
		if p, ok := errors.AsType[*PanicError](e.Err); ok {
			add(true, slog.String("stack", string(p.Stack)))
		}
	}
	return attrs
}
