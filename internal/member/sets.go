package member

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// Sets of partitions are in the order of the member's topics, with commas between them. A set is a
// list of unsigned varints in unpadded base64. Each stretch of consecutive partitions is twice its
// gap from the end of the last, plus 1 if its length less one follows.

// unknownSets stands for sets that did not fit in the record.
const unknownSets = "?"

// partitionLimit bounds what a damaged record can make a reader allocate.
const partitionLimit = 100_000

func joinSets(sets [][]int32) string {
	var text []byte
	for _, set := range sets {
		var raw []byte
		for next := int32(0); len(set) > 0; {
			length := 1
			for length < len(set) && set[length] == set[0]+int32(length) {
				length++
			}
			if gap := uint64(set[0]-next) << 1; length == 1 {
				raw = binary.AppendUvarint(raw, gap)
			} else {
				raw = binary.AppendUvarint(binary.AppendUvarint(raw, gap|1), uint64(length-1))
			}
			next, set = set[length-1]+1, set[length:]
		}
		text = append(base64.RawStdEncoding.AppendEncode(text, raw), ',')
	}
	return strings.TrimRight(string(text), ",")
}

// cutSet decodes the first set, as far as it is well formed, and returns the text of the others.
func cutSet(text string) (set []int32, rest string) {
	first, rest, _ := strings.Cut(text, ",")
	raw, _ := base64.RawStdEncoding.DecodeString(first)
	take := func() (uint64, bool) {
		value, size := binary.Uvarint(raw)
		raw = raw[max(size, 0):]
		return value, size > 0 && value < 2*partitionLimit
	}
	for next := uint64(0); len(raw) > 0; {
		head, ok := take()
		var more uint64
		if ok && head&1 == 1 {
			more, ok = take()
		}
		if next += head >> 1; !ok || next+more >= partitionLimit {
			break
		}
		for range more + 1 {
			set, next = append(set, int32(next)), next+1
		}
	}
	return set, rest
}
