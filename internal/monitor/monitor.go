// Package monitor is the read-only HTTP service behind "metastore serve".
package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/overview"
)

// concurrentReads bounds what scrapers can ask of the store.
const concurrentReads = 8

// Handler serves /metrics, /lag and /healthz. Nothing is cached: if store or a read fails, or takes
// longer than timeout, the answer is 503 and never an old or empty figure.
func Handler(store func(context.Context) (*metastore.Store, error), timeout time.Duration, log *slog.Logger) http.Handler {
	mux, slots := http.NewServeMux(), make(chan struct{}, concurrentReads)
	route := func(pattern string, serve func(*metastore.Store, http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
			case <-ctx.Done(): // the store call then fails at once
			}
			s, err := store(ctx)
			if err != nil {
				err = fmt.Errorf("%w: %s", metastore.ErrUnavailable, err.Error()) // whatever the cause, it is not the request's
			} else {
				err = serve(s, w, r.WithContext(ctx))
			}
			if err != nil {
				fail(w, err, log)
			}
		})
	}
	route("GET /healthz", health)
	route("GET /lag", lag)
	route("GET /metrics", metrics)
	return mux
}

type badRequest string

func (b badRequest) Error() string { return string(b) }

func fail(w http.ResponseWriter, err error, log *slog.Logger) {
	status, message := http.StatusServiceUnavailable, "the store is unavailable" // its address is for the log alone
	if _, bad := errors.AsType[badRequest](err); bad || errors.Is(err, metastore.ErrInvalid) && !errors.Is(err, fs.ErrPermission) {
		status, message = http.StatusBadRequest, err.Error()
	} else if errors.Is(err, metastore.ErrNotFound) {
		status, message = http.StatusNotFound, err.Error()
	} else {
		log.Warn("answering 503", "error", err)
	}
	answer(w, status, map[string]string{"error": message})
}

func answer[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}

func health(store *metastore.Store, w http.ResponseWriter, r *http.Request) error {
	if _, err := store.GetTopic(r.Context(), "healthz"); err != nil && !errors.Is(err, metastore.ErrNotFound) {
		return err
	}
	answer(w, http.StatusOK, map[string]string{"status": "ok"})
	return nil
}

func lag(store *metastore.Store, w http.ResponseWriter, r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	groups, topics := query["group"], query["topic"]
	delete(query, "group")
	delete(query, "topic")
	if err != nil || len(groups) != 1 || groups[0] == "" || len(query) > 0 {
		return badRequest("ask for /lag?group=GROUP, with any number of &topic=TOPIC and nothing else")
	}
	result, err := overview.ReadLag(r.Context(), store, groups[0], topics)
	if err == nil {
		answer(w, http.StatusOK, result)
	}
	return err
}

func metrics(store *metastore.Store, w http.ResponseWriter, r *http.Request) error {
	live, err := store.ListAgents(r.Context(), metastore.AgentFilter{})
	if err != nil {
		return err
	}
	agents, err := overview.ReadAgents(r.Context(), store)
	if err != nil {
		return err
	}
	topics, err := overview.Topics(r.Context(), store, agents)
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		g := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "metastore", Name: name, Help: help}, labels)
		registry.MustRegister(g)
		return g
	}
	gauge("live_agents", "Agents whose last heartbeat is under 60 s old.").WithLabelValues().Set(float64(len(live)))
	lags := gauge("consumer_lag", "Watermarks less committed offsets, summed over a topic's partitions.", "group", "topic")
	unowned := gauge("unowned_partitions", "Partitions with no live lease, or whose holder's session has run out. The empty group is leadership.", "group", "topic")
	for _, topic := range topics {
		for _, group := range topic.Groups {
			unowned.WithLabelValues(group.Name, topic.Name).Set(float64(len(group.Unowned)))
			if group.Lag != nil {
				lags.WithLabelValues(group.Name, topic.Name).Set(float64(*group.Lag))
			}
		}
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	return nil
}
