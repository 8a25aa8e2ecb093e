package dynamodb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ddb "github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/metastore/metastore/backends/internal/skew"
	"github.com/metastore/metastore/driver"
)

const (
	requestTimeout = 30 * time.Second
	// maxUnanswered is how many tries of one request may go without an answer.
	maxUnanswered = 3
	// maxParallel bounds one call's requests in flight.
	maxParallel = 16
)

// requestRetry starts slower than driver.NetworkRetry(): throttling does not pass in a millisecond.
var requestRetry = driver.RetryPolicy{First: 10 * time.Millisecond, Max: 500 * time.Millisecond, Budget: driver.NetworkRetry().Budget}

// repeat says whether a request of unknown outcome may be sent again.
type repeat bool

const (
	once       repeat = false
	repeatable repeat = true // a read, or a write that cannot take effect twice
)

var errUnprocessed = errors.New("the server left items unprocessed")

// options adapts one call, and leaves the client as it is.
func (b *backend) options(o *ddb.Options) {
	o.Retryer = aws.NopRetryer{}
	o.HTTPClient = observer{o.HTTPClient, b.skew}
	if o.Credentials != nil {
		o.Credentials = markedCredentials{o.Credentials}
	}
}

// observer shows each reply's Date to the skew guard.
type observer struct {
	next  ddb.HTTPClient
	guard *skew.Guard
}

func (o observer) Do(request *http.Request) (*http.Response, error) {
	// The SDK closes the body as soon as the reply's header is in, after which its WriteTo fails. If
	// net/http is still finishing the request, it would then cut the reply off. So hide that method.
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	sent := time.Now()
	response, err := o.next.Do(request)
	if err == nil {
		o.guard.Observe(response.Header.Get("Date"), sent, time.Now())
	}
	return response, err
}

// markedCredentials makes a provider's errors recognisable.
type markedCredentials struct{ aws.CredentialsProvider }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := m.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = credentialsError{err}
	}
	return credentials, err
}

// send makes a request, and again while that is safe and may help. A false condition comes back
// as driver.ErrAgain, for the caller to read and decide anew.
func send[In, Out any](ctx context.Context, b *backend, r repeat, in In, call func(context.Context, In, ...func(*ddb.Options)) (Out, error)) (out Out, final error) {
	var doubt error // of an earlier try that may have applied
	unanswered := 0
	err := requestRetry.Do(ctx, func() error {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		var err error
		if out, err = call(limited, in, b.options); err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		kind := classify(err)
		err = withoutSecrets(err)
		switch {
		case kind == busy:
			return driver.Again(err)
		case kind == unknown || kind == unsent:
			if kind == unknown {
				doubt = err
			}
			if unanswered++; unanswered < maxUnanswered && !isTimeout(err) && (r == repeatable || kind == unsent) {
				return driver.Again(err)
			}
			final = driver.Unavailable(err)
		case doubt != nil: // what refused this try may be the last one's effect
			final = driver.Unavailable(doubt)
		case kind == conditionFailed:
			final = driver.Again(err)
		case kind == denied:
			final = driver.Denied(err)
		case kind == noTable:
			final = driver.Unavailable(fmt.Errorf("table %q: %w", b.table, err))
		default:
			final = err
		}
		return nil
	})
	if err != nil {
		return out, err
	}
	return out, final
}

// isConditionFailure reports whether a write was refused by its condition, and so changed nothing.
func isConditionFailure(err error) bool {
	return errors.Is(err, driver.ErrAgain) && classify(err) == conditionFailed
}

func (b *backend) get(ctx context.Context, k key) (item, error) {
	out, err := send(ctx, b, repeatable, &ddb.GetItemInput{TableName: &b.table, Key: k.item(), ConsistentRead: new(true)}, b.client.GetItem)
	if err != nil || len(out.Item) == 0 {
		return nil, err
	}
	return out.Item, nil
}

// getAll reads items in no particular order, and not as a snapshot. Keys may repeat.
func (b *backend) getAll(ctx context.Context, keys ...key) (map[key]item, error) {
	found := make(map[key]item, len(keys))
	var wanted []map[string]types.AttributeValue
	for _, k := range keys {
		if _, seen := found[k]; !seen {
			found[k], wanted = nil, append(wanted, k.item())
		}
	}
	for left := range slices.Chunk(wanted, maxBatchGet) {
		err := requestRetry.Do(ctx, func() error {
			in := &ddb.BatchGetItemInput{RequestItems: map[string]types.KeysAndAttributes{b.table: {Keys: left, ConsistentRead: new(true)}}}
			out, err := send(ctx, b, repeatable, in, b.client.BatchGetItem)
			if err != nil {
				return err
			}
			for _, it := range out.Responses[b.table] {
				found[item(it).key()] = it
			}
			if left = out.UnprocessedKeys[b.table].Keys; len(left) > 0 {
				return driver.Again(errUnprocessed)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// span selects items of one partition key, by a condition on the sort key that may use :sk.
type span struct {
	key       key
	condition string
}

func under(pk, prefix string) span {
	if prefix == "" {
		return span{key: key{pk: pk}}
	}
	return span{key{pk, prefix}, " AND begins_with(#" + rangeKey + ", :sk)"}
}

func from(k key) span   { return span{k, " AND #" + rangeKey + " >= :sk"} }
func before(k key) span { return span{k, " AND #" + rangeKey + " < :sk"} }

// query returns a span's items in order, at most limit of them (0: all).
func (b *backend) query(ctx context.Context, s span, limit int) ([]item, error) {
	condition := "#" + hashKey + " = :pk" + s.condition
	names, values := bind(condition, item{"pk": text(s.key.pk), "sk": text(s.key.sk)})
	in := &ddb.QueryInput{TableName: &b.table, ConsistentRead: new(true),
		KeyConditionExpression: &condition, ExpressionAttributeNames: names, ExpressionAttributeValues: values}
	var items []item
	for {
		if limit > 0 {
			in.Limit = new(int32(min(limit-len(items), math.MaxInt32)))
		}
		out, err := send(ctx, b, repeatable, in, b.client.Query)
		if err != nil {
			return nil, err
		}
		for _, it := range out.Items {
			items = append(items, it)
		}
		// An empty page need not be the last.
		if in.ExclusiveStartKey = out.LastEvaluatedKey; len(out.LastEvaluatedKey) == 0 || limit > 0 && len(items) >= limit {
			return items, nil
		}
	}
}

// update returns the item as it became or, if the condition was false, as it was found.
func (b *backend) update(ctx context.Context, r repeat, c change) (item, error) {
	names, values := bind(c.update+" "+c.condition, c.values)
	out, err := send(ctx, b, r, &ddb.UpdateItemInput{
		TableName: &b.table, Key: c.key.item(), UpdateExpression: &c.update, ConditionExpression: optional(c.condition),
		ExpressionAttributeNames: names, ExpressionAttributeValues: values,
		ReturnValues: types.ReturnValueAllNew, ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
	}, b.client.UpdateItem)
	if err == nil {
		return out.Attributes, nil
	}
	if failed, ok := errors.AsType[*types.ConditionalCheckFailedException](err); ok && len(failed.Item) > 0 {
		return failed.Item, err
	}
	return nil, err
}

// transact applies all the changes or none.
func (b *backend) transact(ctx context.Context, r repeat, changes ...change) error {
	in := &ddb.TransactWriteItemsInput{ClientRequestToken: new(rand.Text())}
	for _, c := range changes {
		in.TransactItems = append(in.TransactItems, c.action(&b.table))
	}
	_, err := send(ctx, b, r, in, func(ctx context.Context, in *ddb.TransactWriteItemsInput, opts ...func(*ddb.Options)) (*ddb.TransactWriteItemsOutput, error) {
		out, err := b.client.TransactWriteItems(ctx, in, opts...)
		// Keeping the token turns a lost success into a success. A cancelled one has no more use.
		if _, canceled := errors.AsType[*types.TransactionCanceledException](err); canceled {
			in.ClientRequestToken = new(rand.Text())
		}
		return out, err
	})
	return err
}

// removeAll deletes items whose keys are never used again.
func (b *backend) removeAll(ctx context.Context, items []item) error {
	batches := slices.Collect(slices.Chunk(items, maxBatchWrite))
	return parallel(len(batches), func(i int) error {
		var left []types.WriteRequest
		for _, it := range batches[i] {
			left = append(left, types.WriteRequest{DeleteRequest: &types.DeleteRequest{Key: it.key().item()}})
		}
		return requestRetry.Do(ctx, func() error {
			in := &ddb.BatchWriteItemInput{RequestItems: map[string][]types.WriteRequest{b.table: left}}
			out, err := send(ctx, b, repeatable, in, b.client.BatchWriteItem)
			if err != nil {
				return err
			}
			if left = out.UnprocessedItems[b.table]; len(left) > 0 {
				return driver.Again(errUnprocessed)
			}
			return nil
		})
	})
}

// parallel runs n steps, a few at a time. A failure stops new steps and lets the others finish.
func parallel(n int, step func(i int) error) error {
	if n == 1 {
		return step(0)
	}
	var (
		next    atomic.Int64
		first   atomic.Pointer[error]
		workers sync.WaitGroup
	)
	for range min(n, maxParallel) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < n && first.Load() == nil; i = int(next.Add(1) - 1) {
				if err := step(i); err != nil {
					first.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	if err := first.Load(); err != nil {
		return *err
	}
	return nil
}
