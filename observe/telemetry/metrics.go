package telemetry

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/observe/internal/outcome"
	"github.com/belay-go/belay/resilience"
)

// maxNames bounds the values of a label whose names a program may make as it runs.
const maxNames = 200

type metrics struct {
	model, firstToken, tokens, tool, run, node metric.Float64Histogram
	retries, timeouts, effects                 metric.Int64Counter
	breaker                                    metric.Int64Gauge

	mu    sync.Mutex
	names map[attribute.Key]map[string]bool
}

func newMetrics(meter metric.Meter) *metrics {
	histogram := func(name, unit, help string, bound, factor float64) metric.Float64Histogram {
		var bounds []float64
		for ; len(bounds) < 16; bound *= factor {
			bounds = append(bounds, bound)
		}
		return made(meter.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(help), metric.WithExplicitBucketBoundaries(bounds...)))
	}
	seconds := func(name, help string) metric.Float64Histogram { return histogram(name, "s", help, 0.01, 2) }
	counter := func(name, help string) metric.Int64Counter {
		return made(meter.Int64Counter(name, metric.WithDescription(help)))
	}
	return &metrics{
		model:      seconds(metricModel, "Time of one attempt at a model."),
		firstToken: seconds(metricFirstToken, "Time until a model's first token."),
		tokens:     histogram(metricTokens, "{token}", "Tokens of one attempt at a model.", 1, 4),
		tool:       seconds(metricTool, "Time of a tool call, with its retries."),
		run:        seconds(metricRun, "Time for which a run was driven before it stopped."),
		node:       seconds(metricNode, "Time of one attempt at a node."),
		retries:    counter(metricRetries, "Retries of nodes and of the calls in them."),
		timeouts:   counter(metricTimeouts, "Attempts that timed out."),
		effects:    counter(metricEffects, "Effects that reached a status."),
		breaker:    made(meter.Int64Gauge(metricBreaker, metric.WithDescription("0 while a circuit is closed, else 1."))),
		names:      map[attribute.Key]map[string]bool{},
	}
}

// made reports an instrument's error as OpenTelemetry does its own.
func made[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

func (m *metrics) label(key attribute.Key, name string) attribute.KeyValue {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.names[key] == nil {
		m.names[key] = map[string]bool{}
	}
	if len(m.names[key]) == maxNames && !m.names[key][name] {
		return key.String(other)
	}
	m.names[key][name] = true
	return key.String(name)
}

func (m *metrics) record(ctx context.Context, e graph.Event) {
	labels := func(errorType string, attrs ...attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributes(withError(append(attrs, keyGraph.String(e.Graph)), errorType)...)
	}
	switch e.Kind {
	case graph.RunStopped:
		m.run.Record(ctx, e.Duration.Seconds(), labels(runError(e), keyStatus.String(string(e.Status))))
	case graph.AttemptEnded:
		if e.Unit == graph.UnitNode && !outcome.Interrupted(e.Err) {
			m.node.Record(ctx, e.Duration.Seconds(), labels(errorType(e.Err), m.label(keyNode, e.Node)))
		}
	case graph.Retrying:
		m.retries.Add(ctx, 1, labels(errorType(e.Err), m.label(keyNode, e.Node)))
	case graph.TimedOut:
		if timeout, ok := errors.AsType[*graph.TimeoutError](e.Err); ok {
			m.timeouts.Add(ctx, 1, labels("", m.label(keyNode, e.Node), m.label(keyLimit, timeout.Limit)))
		}
	case graph.EffectChanged:
		if e.Effect.Note == "" { // or it has only turned a call away, and has been counted
			m.effects.Add(ctx, 1, labels("", m.label(keyEffect, e.Effect.Name), keyStatus.String(string(e.Effect.Status))))
		}
	case graph.BreakerChanged:
		var open int64
		if e.Breaker.State != resilience.Closed {
			open = 1
		}
		m.breaker.Record(ctx, open, metric.WithAttributes(m.label(keyBreaker, e.Breaker.Name))) // graphs can share a circuit
	}
	switch call := e.Data.(type) {
	case node.ToolCalled:
		m.tool.Record(ctx, call.Duration.Seconds(), labels(toolError(call), m.label(keyTool, toolName(call)), keyStatus.String(string(call.Outcome))))
	case node.ModelCalled:
		model := func(errorType string, attrs ...attribute.KeyValue) metric.MeasurementOption {
			return labels(errorType, append(attrs, keyOperation.String(opChat), m.label(keyProvider, providerName(call.Provider)), m.label(keyModel, call.Model))...)
		}
		if !outcome.Interrupted(call.Err) {
			m.model.Record(ctx, call.Duration.Seconds(), model(errorType(call.Err)))
		}
		if call.FirstToken > 0 {
			m.firstToken.Record(ctx, call.FirstToken.Seconds(), model(""))
		}
		if call.Usage.Total() > 0 {
			m.tokens.Record(ctx, float64(call.Usage.InputTokens), model("", keyTokenType.String("input")))
			m.tokens.Record(ctx, float64(call.Usage.OutputTokens), model("", keyTokenType.String("output")))
		}
	}
}
