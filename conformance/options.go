package conformance

import (
	"context"
	"math"
	"time"

	"github.com/metastore/metastore/conformance/internal/harness"
)

// Option changes how [Run] or [Check] checks a backend.
type Option func(*config)

// config is one run's options. The cases read those of the harness.
type config struct {
	harness.Config
	progress    func(latest Result, done, total int)
	parallelism int
}

func configure(opts []Option) config {
	cfg := config{Config: harness.NewConfig(), progress: func(Result, int, int) {}, parallelism: defaultParallelism}
	for _, opt := range opts {
		opt(&cfg)
	}
	return cfg
}

// WithTimeout sets how long one case may take before its context ends, not counting the suite's own
// waits. By default a case may take an hour, as long as a call returns every 3 minutes.
func WithTimeout(d time.Duration) Option {
	return func(c *config) { c.Limits.Total, c.Limits.Idle = d, math.MaxInt64 }
}

// WithParallelism sets how many cases [Run] checks at once. The default of 8 suits a server that takes 100
// connections. A case that makes many calls at once counts as two or three. With 1 or less, each case ends
// before newDSN is called for the next. [Check] has one store, so it always checks one case at a time.
func WithParallelism(n int) Option {
	return func(c *config) { c.parallelism = max(n, 1) }
}

// WithProgress has [Check] call report after each case, with how many are done and how many there are.
func WithProgress(report func(latest Result, done, total int)) Option {
	return func(c *config) { c.progress = report }
}

// WithProxyDSN tells the suite how to put its proxy in front of the server, where it cannot find the
// host and port in the DSN itself. rewrite passes the server's "host:port" to via, and returns a DSN
// for the same store that names the address which via returned. For a cluster it does so for each
// member, and the proxy leads to one of them. rewrite may be called often, and must not connect.
func WithProxyDSN(rewrite func(dsn string, via func(hostport string) string) string) Option {
	return func(c *config) { c.ProxyDSN = rewrite }
}

// WithLongWait adds a case that leaves the store alone for longer than [metastore.HeartbeatTimeout],
// which shows a server that expires agents by itself. It takes a little over a minute.
func WithLongWait() Option {
	return func(c *config) { c.LongWait = true }
}

// WithRestart adds a case that restarts the server, and checks that nothing is lost. restart ends
// the server, as abruptly as it can, and returns once it answers again at the same address. No other
// case runs meanwhile.
func WithRestart(restart func(context.Context) error) Option {
	return func(c *config) { c.Restart = restart }
}

// WithSnapshot adds the cases in which the store goes back in time, as in an asynchronous failover or a
// restore. snapshot copies the store that dsn names, and returns a function that puts the copy back, once.
// The store's handles stay open throughout, and make no call while either function runs. A copy of the
// store's rows or keys will do.
func WithSnapshot(snapshot func(ctx context.Context, dsn string) (restore func(context.Context) error, err error)) Option {
	return func(c *config) { c.Snapshot = snapshot }
}

// WithKeyCount adds the cases that look for what deletions leave behind. count returns how many
// keys, rows or items the server holds for the store that dsn names.
func WithKeyCount(count func(ctx context.Context, dsn string) (int, error)) Option {
	return func(c *config) { c.KeyCount = count }
}

// WithNewerFormat adds the case that a newer format is refused. plant marks the store that dsn
// names, which exists and has no open handle, as a later version of the backend would. [Check] does
// not call it, since that would spoil its only store.
func WithNewerFormat(plant func(ctx context.Context, dsn string) error) Option {
	return func(c *config) { c.NewerFormat = plant }
}

// WithRerun lets [Check] run the case that needs a process in another time zone. args are the arguments with which
// this program calls Check again, such as os.Args[1:]. In that process Check runs the one case for its parent, and
// returns no results. [Run] needs no such option: it starts the test binary again, with -test.run.
func WithRerun(args ...string) Option {
	return func(c *config) { c.Rerun = append([]string{}, args...) }
}
