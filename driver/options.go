package driver

import (
	"time"

	"github.com/metastore/metastore"
)

// ResolveOptions applies a typed constructor's options, as Open does for an Opener.
func ResolveOptions(opts []metastore.Option) metastore.Options {
	var options metastore.Options
	for _, opt := range opts {
		if opt != nil {
			opt(&options)
		}
	}
	return options
}

// Clock returns now, or the process's clock if now is nil, cut to the millisecond and in UTC.
func Clock(now func() time.Time) func() time.Time {
	if now == nil {
		now = time.Now
	}
	return func() time.Time { return now().Truncate(time.Millisecond).UTC() }
}
