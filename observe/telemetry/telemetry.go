package telemetry

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/observe/internal/outcome"
	"github.com/belay-go/belay/resilience"
)

// Config names the providers. One that is nil is OpenTelemetry's global one.
type Config struct {
	Traces  trace.TracerProvider
	Metrics metric.MeterProvider
}

// Instrument returns the option that makes a graph report traces and metrics.
//
// A run is one trace, whose id is its graph.Event.RunID, in however many processes
// it is driven. Each stretch of driving is a root span, with a link to the caller's
// span. Spans that a node starts from its context nest within the node's.
func Instrument(cfg Config) graph.CompileOption {
	t := &tracer{cmp.Or(cfg.Traces, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(schema))}
	m := newMetrics(cmp.Or(cfg.Metrics, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(schema)))
	return both(graph.Trace(t.start), graph.Listen(func(ctx context.Context, e graph.Event) {
		if e.Kind != graph.Token {
			m.record(ctx, e)
			t.record(ctx, e)
		}
	}))
}

func both[Option ~func(T), T any](a, b Option) Option {
	return func(settings T) { a(settings); b(settings) }
}

// errorType returns err's class, or nothing unless it is a failure.
func errorType(err error) string {
	switch _, panicked := errors.AsType[*graph.PanicError](err); {
	case err == nil || outcome.Interrupted(err):
		return ""
	case panicked:
		return "panic"
	case errors.Is(err, graph.ErrOutcomeUnknown):
		return "outcome_unknown"
	}
	return cmp.Or(string(resilience.Classify(err)), other)
}

// runError is errorType for a run, which has not failed if its driver only left.
func runError(e graph.Event) string {
	if e.Status != graph.Failed && e.Status != graph.Blocked {
		return ""
	}
	return cmp.Or(errorType(e.Err), other)
}

func toolError(call node.ToolCalled) string {
	switch call.Outcome {
	case node.ToolSucceeded, node.ToolAlreadyDone, node.ToolStale: // a repeat that was spared is no failure
		return ""
	}
	return cmp.Or(string(call.Class), string(call.Outcome))
}

// toolName hides the name in an invalid call, which the model may have made up.
func toolName(call node.ToolCalled) string {
	if call.Outcome == node.ToolInvalid && call.Attempts == 0 {
		return other
	}
	return call.Tool
}

func withError(attrs []attribute.KeyValue, errorType string) []attribute.KeyValue {
	if errorType == "" {
		return attrs
	}
	return append(attrs, keyError.String(errorType))
}
