package memory

import (
	"context"
	"time"
)

func (b *backend) Notify(_ context.Context, channel, token string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tokens[channel] = token; token == "" {
		delete(b.tokens, channel)
	}
	close(b.notified)
	b.notified = make(chan struct{})
	return nil
}

func (b *backend) AwaitNotification(ctx context.Context, channel, last string, wait time.Duration) (string, error) {
	for waited := time.After(wait); ; {
		b.mu.Lock()
		token, notified := b.tokens[channel], b.notified
		b.mu.Unlock()
		if token != last || wait == 0 {
			return token, nil
		}
		select {
		case <-notified:
		case <-waited:
			return last, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}
