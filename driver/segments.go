package driver

import (
	"fmt"
	"slices"

	"github.com/metastore/metastore"
)

// PlaceSegment judges a new segment against next: the first stored one with EndOffset >= its
// BaseOffset, in a list of one or none. It reports whether the segment is still to be stored.
func PlaceSegment(segment metastore.SegmentInfo, next []metastore.SegmentInfo) (store bool, err error) {
	if len(next) == 0 || next[0].BaseOffset > segment.EndOffset {
		return true, nil
	}
	stored := next[0]
	if identical(stored, segment) {
		return false, nil
	}
	return false, fmt.Errorf("%w: offsets %d-%d overlap segment %q at %d-%d", metastore.ErrConflict,
		segment.BaseOffset, segment.EndOffset, stored.ID, stored.BaseOffset, stored.EndOffset)
}

// PlaceReplacement judges a ReplaceSegments against next: the stored segments with EndOffset >=
// merged.BaseOffset, ascending, of which it needs the first len(old). It reports whether those are
// still to be replaced, and returns the segment to store in their place, with its CreatedAt filled.
func PlaceReplacement(old []metastore.SegmentInfo, merged metastore.SegmentInfo, next []metastore.SegmentInfo) (_ metastore.SegmentInfo, store bool, err error) {
	next = next[:min(len(old), len(next))]
	if slices.EqualFunc(next, old, identical) {
		merged.CreatedAt = OrNow(merged.CreatedAt, next[len(next)-1].CreatedAt)
		return merged, !identical(next[0], merged) || !next[0].CreatedAt.Equal(merged.CreatedAt), nil
	}
	if len(next) > 0 && identical(next[0], merged) {
		return next[0], false, nil
	}
	i := 0
	for i < len(next) && identical(next[i], old[i]) {
		i++
	}
	found := "nothing is stored there"
	if i < len(next) && next[i].BaseOffset <= old[i].EndOffset {
		found = fmt.Sprintf("the stored segment %q at %d-%d differs from it", next[i].ID, next[i].BaseOffset, next[i].EndOffset)
	}
	return merged, false, fmt.Errorf("%w: old[%d] is segment %q at %d-%d, but %s", metastore.ErrConflict,
		i, old[i].ID, old[i].BaseOffset, old[i].EndOffset, found)
}

// identical reports whether two segments differ at most in CreatedAt.
func identical(a, b metastore.SegmentInfo) bool {
	a.CreatedAt = b.CreatedAt
	return a == b
}
