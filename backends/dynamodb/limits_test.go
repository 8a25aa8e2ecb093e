package dynamodb_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/metastore/metastore/backends/dynamodb"
)

type value struct {
	S *string `json:",omitempty"`
	N *string `json:",omitempty"`
}

type attributes map[string]value

// size is an item's size as the service bills it.
func (a attributes) size() (size int) {
	for name, v := range a {
		if size += len(name); v.S != nil {
			size += len(*v.S)
		} else if v.N != nil {
			size += (len(strings.Trim(*v.N, "-0"))+1)/2 + 1
		}
	}
	return size
}

func (a attributes) key() attributes {
	return attributes{"metastore_pk": a["metastore_pk"], "metastore_sk": a["metastore_sk"]}
}

// request has the fields of every request, and of a transaction's actions, that tests look at.
type request struct {
	Key, Item, ExclusiveStartKey                                  attributes
	ConsistentRead                                                bool
	Limit                                                         *int
	IndexName, ClientRequestToken                                 string
	UpdateExpression, ConditionExpression, KeyConditionExpression string
	FilterExpression                                              string
	ExpressionAttributeNames                                      map[string]string
	ExpressionAttributeValues                                     attributes
	TransactItems                                                 []map[string]request
	RequestItems                                                  map[string]batch
}

// batch is one table's part of a BatchGetItem or a BatchWriteItem.
type batch struct {
	Keys           []attributes
	ConsistentRead bool
}

type deletion struct{ DeleteRequest struct{ Key attributes } }

func (b *batch) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		type plain batch
		return json.Unmarshal(data, (*plain)(b))
	}
	var deletions []deletion
	err := json.Unmarshal(data, &deletions)
	for _, d := range deletions {
		b.Keys = append(b.Keys, d.DeleteRequest.Key)
	}
	return err
}

// keys returns the keys of the items that a call names.
func (c *call) keys() []attributes {
	if c.Key != nil {
		return []attributes{c.Key}
	}
	keys := slices.Clone(c.RequestItems[c.proxy.table].Keys)
	for _, action := range c.TransactItems {
		for _, a := range action {
			if a.Key == nil {
				a.Key = a.Item.key()
			}
			keys = append(keys, a.Key)
		}
	}
	return keys
}

// isPoll reports whether a call is the eventually consistent read of a channel.
func (c *call) isPoll() bool {
	return c.op == "GetItem" && !c.ConsistentRead && strings.HasPrefix(*c.Key["metastore_pk"].S, "n#")
}

// check applies the service's documented limits, and this backend's own promises.
func (c *call) check() error {
	most, allowed := map[string]int{
		"DescribeTable": 0, "DescribeTimeToLive": 0, "CreateTable": 0, "Query": 0, "GetItem": 1, "UpdateItem": 1, "BatchGetItem": 100, "BatchWriteItem": 25, "TransactWriteItems": 100,
		"TransactGetItems": 100,
	}[c.op]
	keys := c.keys()
	switch {
	case !allowed || c.IndexName != "":
		return errors.New("not in the documented permissions")
	case len(keys) > most || len(keys) == 0 && most > 0:
		return fmt.Errorf("%d items", len(keys))
	case len(c.body) > 4<<20 || len(c.ClientRequestToken) > 36 || c.Limit != nil && *c.Limit < 1:
		return errors.New("a size, token or limit is out of range")
	case (c.op == "Query" || c.op == "GetItem") && !c.ConsistentRead && !c.isPoll(), c.op == "BatchGetItem" && !c.RequestItems[c.proxy.table].ConsistentRead:
		return errors.New("an eventually consistent read")
	}
	seen := map[[2]string]bool{}
	for _, k := range keys {
		pk, sk := *k["metastore_pk"].S, *k["metastore_sk"].S
		if pk == "" || sk == "" || len(pk) > 2048 || len(sk) > 1024 || seen[[2]string{pk, sk}] {
			return fmt.Errorf("key %q %q is empty, too long or repeated", pk, sk)
		}
		seen[[2]string{pk, sk}] = true
	}
	errs := []error{c.checkItem()}
	for _, action := range c.TransactItems {
		for _, a := range action {
			errs = append(errs, a.checkItem())
		}
	}
	return errors.Join(errs...)
}

var (
	placeholders = regexp.MustCompile(`[#:]\w+`)
	doubled      = regexp.MustCompile(`\(\s*\(([^()]|\([^()]*\))*\)\s*\)`)
	syntax       = regexp.MustCompile(`[#:]\w+|\b(SET|REMOVE|AND|OR|attribute_exists|attribute_not_exists|if_not_exists|begins_with|contains)\b|[\s(),<>=]`)
)

func isUnlisted(attribute string) bool { return !slices.Contains(dynamodb.Attributes, attribute) }

func (r request) checkItem() error {
	expressions := r.UpdateExpression + " " + r.ConditionExpression + " " + r.KeyConditionExpression + " " + r.FilterExpression
	used := slices.Compact(slices.Sorted(slices.Values(placeholders.FindAllString(expressions, -1))))
	given := append(slices.Sorted(maps.Keys(r.ExpressionAttributeNames)), slices.Sorted(maps.Keys(r.ExpressionAttributeValues))...)
	switch {
	case r.Item.size()+r.ExpressionAttributeValues.size() > 400<<10 || len(expressions) > 4<<10:
		return errors.New("an item or expression is too large")
	case slices.ContainsFunc(append(slices.Collect(maps.Keys(r.Item)), slices.Collect(maps.Values(r.ExpressionAttributeNames))...), isUnlisted):
		return fmt.Errorf("%q or its item has an attribute that the checks of a table do not know", expressions)
	case !slices.Equal(used, given):
		return fmt.Errorf("%q is given %v", expressions, given)
	case r.ExpressionAttributeNames != nil && len(r.ExpressionAttributeNames) == 0, r.ExpressionAttributeValues != nil && len(r.ExpressionAttributeValues) == 0:
		return errors.New("an empty map of names or values")
	case doubled.MatchString(expressions):
		return fmt.Errorf("%q has redundant parentheses", expressions)
	case syntax.ReplaceAllString(expressions, "") != "":
		return fmt.Errorf("%q has a bare name, which may be a reserved word", expressions)
	}
	return nil
}
