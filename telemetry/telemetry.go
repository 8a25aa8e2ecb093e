// Package telemetry reports a store's calls, and the coordinators on it, to OpenTelemetry:
//
//	store, err := metastore.Open(ctx, dsn, telemetry.Option(telemetry.Config{}))
//
// Each call is a client span, and a point in the histogram metastore.call.duration, with the
// attributes metastore.backend, metastore.operation and metastore.outcome. A call that failed
// also has its outcome as error.type. A coordinator adds metastore.coordinator.partitions, .handovers
// and .leases_lost, by metastore.topic and metastore.consumer_group. AwaitNotification lasts a whole
// poll by design, so it is reported only when it fails.
package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/coordinator"
)

const scope = "github.com/metastore/metastore"

// Config says where to report. A nil provider means OpenTelemetry's global one.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Option switches telemetry on, for [metastore.Open], [metastore.New] or a backend's constructor.
func Option(cfg Config) metastore.Option {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	o, meter := &observer{tracer: cfg.TracerProvider.Tracer(scope)}, cfg.MeterProvider.Meter(scope)
	var errs [4]error
	o.duration, errs[0] = meter.Float64Histogram("metastore.call.duration", metric.WithUnit("s"),
		metric.WithDescription("How long a store call took."),
		metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30))
	o.partitions, errs[1] = meter.Int64UpDownCounter("metastore.coordinator.partitions", metric.WithUnit("{partition}"),
		metric.WithDescription("Partitions that this process owns."))
	o.handovers, errs[2] = meter.Int64Counter("metastore.coordinator.handovers", metric.WithUnit("{partition}"),
		metric.WithDescription("Partitions given up to rebalance or to stop."))
	o.lost, errs[3] = meter.Int64Counter("metastore.coordinator.leases_lost", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that ended, or came too near expiry, under a handler."))
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(err) // the instruments are usable all the same
	}
	return metastore.WithObserver(o)
}

type observer struct {
	tracer          trace.Tracer
	duration        metric.Float64Histogram
	partitions      metric.Int64UpDownCounter
	handovers, lost metric.Int64Counter
}

var _ coordinator.Observer = (*observer)(nil)

func (o *observer) StoreCall(ctx context.Context, backend, operation string) (context.Context, func(error)) {
	began := time.Now()
	if operation != "AwaitNotification" && operation != "WaitForWatermark" {
		return o.report(ctx, backend, operation, began)
	}
	// A wait's length says nothing of the store's speed, and a deadline is how a wait for a watermark
	// usually ends.
	return ctx, func(err error) {
		if name, failed := classify(err); failed && (operation != "WaitForWatermark" || name != "timeout") {
			_, end := o.report(ctx, backend, operation, began)
			end(err)
		}
	}
}

// report starts a call's span, and returns the function that ends it and records the duration.
func (o *observer) report(ctx context.Context, backend, operation string, began time.Time) (context.Context, func(error)) {
	what := []attribute.KeyValue{attribute.String("metastore.backend", backend), attribute.String("metastore.operation", operation)}
	ctx, span := o.tracer.Start(ctx, "metastore."+operation, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(what...), trace.WithTimestamp(began))
	return ctx, func(err error) {
		name, failed := classify(err)
		all := append(make([]attribute.KeyValue, 0, 4), what[0], what[1], attribute.String("metastore.outcome", name))
		if failed {
			all = append(all, attribute.String("error.type", name))
			span.SetStatus(codes.Error, err.Error())
		}
		span.SetAttributes(all[len(what):]...)
		span.End()
		o.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(all...))
	}
}

// outcomes are tried in order. A refusal is an answer, so it does not mark its span as failed.
var outcomes = []struct {
	err    error
	name   string
	failed bool
}{
	{nil, "ok", false},
	{metastore.ErrNotFound, "not_found", false},
	{metastore.ErrAlreadyExists, "already_exists", false},
	{metastore.ErrFenced, "fenced", false},
	{metastore.ErrConflict, "conflict", false},
	{errors.ErrUnsupported, "unsupported", false},
	{metastore.ErrClosed, "closed", true},
	{context.Canceled, "canceled", false},
	{context.DeadlineExceeded, "timeout", true},
	{metastore.ErrInvalid, "invalid", true},
	{metastore.ErrUnavailable, "unavailable", true},
	{metastore.ErrIncompatible, "incompatible", true},
}

func classify(err error) (name string, failed bool) {
	for _, outcome := range outcomes {
		if errors.Is(err, outcome.err) {
			return outcome.name, outcome.failed
		}
	}
	return "error", true
}

func (o *observer) Assigned(ctx context.Context, lease metastore.PartitionLease) func(cause error) {
	// Not by partition, which would make a series for each.
	where := metric.WithAttributes(attribute.String("metastore.topic", lease.Topic), attribute.String("metastore.consumer_group", lease.ConsumerGroup))
	o.partitions.Add(ctx, 1, where)
	return func(cause error) {
		o.partitions.Add(ctx, -1, where)
		if errors.Is(cause, coordinator.ErrLeaseLost) {
			o.lost.Add(ctx, 1, where)
		} else {
			o.handovers.Add(ctx, 1, where)
		}
	}
}
