package dynamodb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/metastore/metastore/backends/internal/httpconn"
	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

const (
	// requestTimeout bounds one try of a request.
	requestTimeout = 30 * time.Second
	// outageWindow is how long a request is repeated from its first server error or lost connection.
	// AWS asks that a transaction's token be retried for at least 5 s, so that it can finish.
	outageWindow = 6 * time.Second
)

// requestRetry starts slower than driver.NetworkRetry, because throttling outlasts a millisecond.
var requestRetry = driver.RetryPolicy{First: 10 * time.Millisecond, Max: 500 * time.Millisecond, Budget: driver.NetworkRetry().Budget}

// send makes a request, and repeats it while that may help. Every write in this package is safe to
// repeat. A false condition comes back as driver.ErrAgain, for the caller to read and decide anew.
func send[In, Out any](ctx context.Context, b *backend, kind access, in In, call func(context.Context, In, ...func(*ddb.Options)) (Out, error)) (out Out, final error) {
	var (
		inDoubt     error // the error of an earlier write that may have applied
		outage      error
		outageStart time.Time
	)
	if kind == reading {
		ctx = httpconn.Reading(ctx)
	}
	err := requestRetry.Do(ctx, func() error {
		if err := b.priority.yield(ctx, kind); err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if kind == reading {
			limited = httpconn.Repeatable(limited, httpconn.Harmless)
		} else if driver.IsCoordination(ctx) {
			limited = httpconn.Repeatable(limited, httpconn.Conditional)
		}
		var err error
		attempt := &observer{next: b.http, guard: b.skew}
		if out, err = call(limited, in, attempt.configure); err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if _, noCredentials := errors.AsType[credentialsError](err); !attempt.sent && !noCredentials && limited.Err() == nil {
			err = configurationError{err}
		}
		failed := classify(err)
		err = withoutSecrets(err)
		switch {
		case errors.Is(err, httpconn.ErrClosed) || errors.Is(err, httpconn.ErrBusy):
			final = driver.Unavailable(err)
		case failed == busy:
			b.priority.refused(ctx, kind)
			return driver.Again(err)
		case failed == unknown || failed == unsent:
			if failed == unknown && kind == writing {
				inDoubt = err
			}
			if outage == nil {
				outageStart = time.Now()
			}
			if outage = err; limited.Err() == nil && time.Since(outageStart) < outageWindow {
				return driver.Again(err)
			}
			final = driver.Unavailable(err)
		case inDoubt != nil: // The earlier copy may be what made this one fail.
			final = driver.Unavailable(inDoubt)
		case failed == conditionFailed:
			final = driver.Again(err)
		case failed == denied:
			final = driver.Denied(err)
		case failed == noTable:
			final = driver.Unavailable(fmt.Errorf("table %q: %w", b.table, err))
		default:
			final = err
		}
		return nil
	})
	switch {
	case err == nil:
		return out, final
	case outage != nil && ctx.Err() != nil: // A caller with a short deadline still learns the cause.
		return out, fmt.Errorf("%w: %w", ctx.Err(), driver.Unavailable(outage))
	}
	return out, err
}

// isConditionFailure reports whether a write was refused by its condition, and so changed nothing.
func isConditionFailure(err error) bool {
	return errors.Is(err, driver.ErrAgain) && classify(err) == conditionFailed
}

// observer is the HTTP client of one try. It shows the reply's Date header to the skew guard.
type observer struct {
	next  ddb.HTTPClient
	guard *skew.Guard
	sent  bool
}

// configure adapts the SDK's options for one try, and leaves the client as it is. Without the SDK's
// retryer, its token bucket and rate limiter are out of the way too.
func (o *observer) configure(options *ddb.Options) {
	options.Retryer = aws.NopRetryer{}
	options.HTTPClient = o
	if options.Credentials != nil {
		options.Credentials = markedCredentials{options.Credentials}
	}
}

func (o *observer) Do(request *http.Request) (*http.Response, error) {
	// The SDK closes the body as soon as the reply's header is in, after which its WriteTo fails. If
	// net/http is still finishing the request, it would then cut the reply off. So hide that method.
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	o.sent = true
	start := time.Now()
	response, err := o.next.Do(request)
	if err == nil {
		o.guard.Observe(response.Header.Get("Date"), start, time.Now())
	}
	return response, err
}
