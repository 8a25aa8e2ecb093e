package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// client produces and fetches through any of the agents whose addresses it returns.
type client func() []string

// produce returns a record as it was stored. It is safe to repeat until the producer sends its next.
func (c client) produce(ctx context.Context, partition int32, r record) (record, error) {
	path := fmt.Sprintf("/partitions/%d?producer=%s&sequence=%d", partition, url.QueryEscape(r.Producer), r.Sequence)
	stored, err := c.call(ctx, http.MethodPost, path, r.Value)
	if err != nil {
		return r, err
	}
	return stored[0], nil
}

func (c client) fetch(ctx context.Context, partition int32, offset int64, wait time.Duration) ([]record, error) {
	return c.call(ctx, http.MethodGet, fmt.Sprintf("/partitions/%d?offset=%d&wait=%v", partition, offset, wait), "")
}

// call repeats a request until an agent gives an answer other than 503.
func (c client) call(ctx context.Context, method, path, body string) ([]record, error) {
	for timeout := 3 * time.Second; ; {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		status, answer, err := c.send(attempt, method, path, body)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			timeout *= 2 // The agent may be frozen, but if the store is slow, haste only adds to its load.
		}
		if err == nil && status == http.StatusOK {
			return answer.Records, nil
		} else if err == nil {
			if err = fmt.Errorf("status %d: %s", status, answer.Error); status != http.StatusServiceUnavailable {
				return nil, err
			}
		}
		if cause := sleep(ctx, 200*time.Millisecond); cause != nil {
			return nil, errors.Join(cause, err)
		}
	}
}

func (c client) send(ctx context.Context, method, path, body string) (status int, answer response, err error) {
	addresses := c()
	if len(addresses) == 0 {
		return 0, answer, errors.New("no agent is running")
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+addresses[rand.N(len(addresses))]+path, strings.NewReader(body))
	if err != nil {
		return 0, answer, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, answer, err
	}
	err = errors.Join(json.NewDecoder(resp.Body).Decode(&answer), resp.Body.Close())
	return resp.StatusCode, answer, err
}
