package member

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Failure is a partition whose handler keeps failing.
type Failure struct {
	Topic     string
	Partition int32
	// Error is the handler's last error, cut short. A record has room for only a few, so it may be "".
	Error string
}

// The limits that keep a record's failures within a few kilobytes.
const (
	// MaxFailures is the most failing partitions that a member publishes.
	MaxFailures = 1000
	maxErrors   = 8
	// maxErrorBytes includes the mark of a cut.
	maxErrorBytes = 200
)

// failureRecord is the value of keyFailing, as JSON.
type failureRecord struct {
	// Sets has a set of partitions for each of the member's topics.
	Sets string `json:"sets"`
	// Errors go by a failure's place among all of those in Sets.
	Errors map[int]string `json:"errors"`
}

// joinFailures encodes the failures that are on the member's topics, or returns "" if there are none.
func joinFailures(topics []Topic, failures []Failure) string {
	if len(failures) == 0 {
		return ""
	}
	failures = slices.SortedFunc(slices.Values(failures), func(a, b Failure) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	sets := make([][]int32, len(topics))
	var kept []Failure
	for _, f := range failures {
		if i, found := findTopic(topics, f.Topic); found && len(kept) < MaxFailures {
			sets[i], kept = append(sets[i], f.Partition), append(kept, f)
		}
	}
	if len(kept) == 0 {
		return ""
	}
	record := failureRecord{Sets: joinSets(sets), Errors: map[int]string{}}
	// The first failure of each topic has its error kept before any other does.
	for _, firstsOnly := range []bool{true, false} {
		for i, f := range kept {
			if len(record.Errors) < maxErrors && (!firstsOnly || i == 0 || kept[i-1].Topic != f.Topic) {
				record.Errors[i] = shortText(f.Error)
			}
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record) // Strings and numbers always encode.
	return strings.TrimSpace(text.String())
}

// parseFailures decodes as much as is well formed, within the limits that a writer keeps.
func parseFailures(topics []Topic, text string) (failures []Failure) {
	var record failureRecord
	if text == "" || json.Unmarshal([]byte(text), &record) != nil {
		return nil
	}
	for _, topic := range topics {
		var set []int32
		set, record.Sets = cutSet(record.Sets)
		for _, partition := range set {
			if len(failures) == MaxFailures {
				return failures
			}
			failures = append(failures, Failure{topic.Name, partition, shortText(record.Errors[len(failures)])})
		}
	}
	return failures
}

// shortText returns the start of some text as one line of valid UTF-8 that has no control characters.
func shortText(text string) string {
	const cut = "..."
	var line []byte
	for _, r := range text {
		if unicode.IsSpace(r) {
			r = ' '
		} else if !unicode.IsGraphic(r) {
			r = utf8.RuneError
		}
		if line = utf8.AppendRune(line, r); len(line) > maxErrorBytes {
			return strings.ToValidUTF8(string(line[:maxErrorBytes-len(cut)]), "") + cut
		}
	}
	return string(line)
}
