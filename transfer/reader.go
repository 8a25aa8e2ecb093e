package transfer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/excerpt"
)

// maxLine is the longest line read, in bytes of UTF-8. The longest that an export has is under half that.
const maxLine = 1 << 20

// maxCause bounds an error of the JSON decoder, which quotes the whole of a bad number or time.
const maxCause = 160

// reader checks an export's lines as it goes.
type reader struct {
	sum         checksum
	data        int64
	began, done bool
	topic, last record
}

// readFile streams the data records of an export, from its start. vet, if not nil, sees every record,
// the header too, and may refuse one.
func readFile(file io.ReadSeeker, vet func(record) error) records {
	return stream(func(emit func(record) error) error {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		lines := bufio.NewScanner(decode(file))
		lines.Buffer(make([]byte, 64<<10), maxLine)
		var state reader
		number := 0
		damaged := func(cause error) error { return fmt.Errorf("%w: line %d: %w", ErrDamaged, number, cause) }
		for lines.Scan() {
			number++
			line := bytes.Trim(lines.Bytes(), " \t\r\ufeff")
			if len(line) == 0 {
				continue
			}
			r, err := state.parse(line)
			if err == nil && vet != nil {
				err = vet(r)
			}
			switch {
			case err != nil && lines.Err() != nil: // A failed read has cut the line short.
				return lines.Err()
			case errors.Is(err, metastore.ErrIncompatible):
				return fmt.Errorf("line %d: %w", number, err)
			case err != nil:
				return damaged(err)
			}
			if r.Type != headerRecord && r.Type != endRecord {
				if err := emit(r); err != nil {
					return err
				}
			}
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			number++
			return damaged(errors.New("it is longer than the limit of 1 MiB"))
		case err != nil:
			return err
		case !state.began:
			number = 1
			return damaged(errors.New("the file is empty"))
		case !state.done:
			return damaged(errors.New("the file ends here without its closing record, so it was cut off"))
		}
		return nil
	})
}

// decode reads UTF-8, or UTF-16 as its byte order mark or its first character's zero byte shows.
func decode(file io.Reader) io.Reader {
	buffered := bufio.NewReader(file)
	var fallback transform.Transformer = transform.Nop
	if start, _ := buffered.Peek(2); len(start) == 2 && (start[0] == 0) != (start[1] == 0) { // an error comes again on reading
		fallback = unicode.UTF16(unicode.Endianness(start[1] == 0), unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(buffered, unicode.BOMOverride(fallback))
}

func (s *reader) parse(line []byte) (r record, err error) {
	err = json.Unmarshal(line, &r)
	switch {
	case s.done:
		return r, errors.New("there is more after the closing record")
	case !s.began && bytes.HasPrefix(line, []byte("\x1f\x8b")):
		return r, errors.New("the file is compressed with gzip; unpack it first")
	case !s.began && (r.Type != headerRecord || r.Format != formatName):
		return r, errors.New("it is not the header of a metastore export")
	case !s.began && r.Version > formatVersion:
		return r, fmt.Errorf("%w: the export is of version %d, newer than the version %d that this release reads", metastore.ErrIncompatible, r.Version, formatVersion)
	case err != nil:
		return r, fmt.Errorf("it is cut off or damaged: %s", excerpt.Of(err.Error(), maxCause))
	case s.sum.check(r) != r.Check:
		return r, errors.New("its checksum is wrong: it was changed, or a line just before it is missing or repeated")
	case !s.began:
		s.began = true
		return r, nil
	case r.Type == endRecord && r.Records == s.data:
		s.done = true
		return r, nil
	}
	return r, s.place(r)
}

// place checks that a data record may follow the last. Only a file that another program wrote can fail here.
func (s *reader) place(r record) error {
	last := s.last
	if s.last, s.data = r, s.data+1; r.Type == topicRecord {
		s.topic = r
	}
	switch {
	case !slices.Contains(dataTypes, r.Type):
		return errors.New("it is of a type that does not belong here, or closes another number of records")
	case compare(last, r) >= 0:
		return errors.New("it is out of order")
	case r.Topic != s.topic.Topic || r.Partition >= s.topic.Partitions:
		return errors.New("its topic or partition is not in the file")
	case r.Type == segmentRecord && last.Type == segmentRecord && r.Partition == last.Partition && r.BaseOffset <= last.EndOffset:
		return errors.New("it overlaps the segment before")
	}
	return nil
}
