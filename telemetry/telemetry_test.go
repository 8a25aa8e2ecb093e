package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/backends/memory"
	"github.com/metastore/metastore/coordinator"
	"github.com/metastore/metastore/telemetry"
)

func setUp() (metastore.Option, *tracetest.SpanRecorder, *metric.ManualReader) {
	spans, metrics := tracetest.NewSpanRecorder(), metric.NewManualReader()
	return telemetry.Option(telemetry.Config{
		TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans)), MeterProvider: metric.NewMeterProvider(metric.WithReader(metrics)),
	}), spans, metrics
}

// collect returns each series' sum or count, by its name and attributes.
func collect(t *testing.T, reader *metric.ManualReader) map[string]int64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	series := map[string]int64{}
	name := func(m metricdata.Metrics, attributes attribute.Set) string {
		return strings.ReplaceAll(m.Name+" "+attributes.Encoded(attribute.DefaultEncoder()), "metastore.", "")
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch points := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range points.DataPoints {
				series[name(m, p.Attributes)] = p.Value
			}
		case metricdata.Histogram[float64]:
			for _, p := range points.DataPoints {
				series[name(m, p.Attributes)] = int64(p.Count)
			}
		}
	}
	return series
}

type down struct{ metastore.MetadataStore }

func (down) ListTopics(context.Context) ([]metastore.Topic, error) {
	return nil, metastore.ErrUnavailable
}

func TestEachCallIsASpanAndAPoint(t *testing.T) {
	option, spans, metrics := setUp()
	store, err := metastore.Open(t.Context(), "memory://", option)
	require.NoError(t, err)
	require.NoError(t, store.DeregisterAgent(t.Context(), "a"))
	require.Error(t, memory.New(option).DeleteTopic(t.Context(), "t"))
	_, err = metastore.New(down{}, option).ListTopics(t.Context())
	require.Error(t, err)

	assert.Equal(t, map[string]int64{
		"call.duration backend=memory,operation=DeregisterAgent,outcome=ok":                                    1,
		"call.duration backend=memory,operation=DeleteTopic,outcome=not_found":                                 1,
		"call.duration error.type=unavailable,backend=telemetry_test,operation=ListTopics,outcome=unavailable": 1,
	}, collect(t, metrics))
	statuses := map[string]codes.Code{}
	for _, span := range spans.Ended() {
		statuses[span.Name()] = span.Status().Code
		assert.Equal(t, span.Status().Code == codes.Error, slices.Contains(span.Attributes(), attribute.String("error.type", "unavailable")), span.Name())
	}
	assert.Equal(t, map[string]codes.Code{"metastore.DeregisterAgent": codes.Unset, "metastore.DeleteTopic": codes.Unset, "metastore.ListTopics": codes.Error}, statuses)
}

func TestTheSameOptionCoversTheCoordinator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, _, metrics := setUp()
		store := memory.New(option)
		_, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "t", PartitionCount: 3})
		require.NoError(t, err)
		c, err := coordinator.New(store, coordinator.Config{ConsumerGroup: "g", Topics: []string{"t"}, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		counts := func() []int64 {
			time.Sleep(5 * time.Second)
			series := collect(t, metrics)
			const where = " consumer_group=g,topic=t"
			return []int64{series["coordinator.partitions"+where], series["coordinator.handovers"+where], series["coordinator.leases_lost"+where]}
		}
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			assert.NoError(t, c.Run(ctx, func(ctx context.Context, _ *coordinator.Assignment) error { <-ctx.Done(); return nil }))
		}()

		assert.Equal(t, []int64{3, 0, 0}, counts())
		require.NoError(t, store.DeregisterAgent(ctx, c.AgentID()))
		assert.Equal(t, []int64{3, 0, 3}, counts())
		stop()
		assert.Equal(t, []int64{0, 3, 3}, counts())
	})
}

func (down) Notify(context.Context, string, string) error { return errors.ErrUnsupported }

func (down) AwaitNotification(_ context.Context, _, _ string, wait time.Duration) (string, error) {
	time.Sleep(wait)
	return "", metastore.ErrUnavailable
}

func TestAWaitIsReportedOnlyWhenItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, spans, metrics := setUp()
		_, err := memory.New(option).AwaitNotification(t.Context(), "c", "", time.Second)
		require.NoError(t, err)
		assert.Empty(t, spans.Started())

		store := metastore.New(down{}, option)
		_, err = store.AwaitNotification(t.Context(), "c", "", time.Second)
		require.Error(t, err)
		require.Error(t, store.Notify(t.Context(), "c", "1"))
		assert.Equal(t, map[string]int64{
			"call.duration error.type=unavailable,backend=telemetry_test,operation=AwaitNotification,outcome=unavailable": 1,
			"call.duration backend=telemetry_test,operation=Notify,outcome=unsupported":                                   1,
		}, collect(t, metrics))
		wait, refused := spans.Ended()[0], spans.Ended()[1]
		assert.Equal(t, time.Second, wait.EndTime().Sub(wait.StartTime()))
		assert.Equal(t, []codes.Code{codes.Error, codes.Unset}, []codes.Code{wait.Status().Code, refused.Status().Code})
	})
}

func TestAWaitForAWatermarkThatTimesOutShowsOnlyItsReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, _, metrics := setUp()
		store := memory.New(option)
		_, err := store.CreateTopic(t.Context(), metastore.Topic{Name: "t", PartitionCount: 1})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), metastore.WatermarkPollInterval/2)
		defer cancel()
		_, err = store.WaitForWatermark(ctx, "t", 0, 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, map[string]int64{
			"call.duration backend=memory,operation=CreateTopic,outcome=ok":  1,
			"call.duration backend=memory,operation=GetPartition,outcome=ok": 1,
			"call.duration backend=memory,operation=GetTopic,outcome=ok":     1,
		}, collect(t, metrics))
	})
}
