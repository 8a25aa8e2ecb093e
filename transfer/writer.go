package transfer

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"
)

// writer writes an export.
type writer struct {
	out     *bufio.Writer
	sum     checksum
	summary Summary
}

func newWriter(w io.Writer) *writer { return &writer{out: bufio.NewWriterSize(w, 64<<10)} }

// writeAll writes the header and the data.
func (w *writer) writeAll(source records) error {
	header := record{Type: headerRecord, Format: formatName, Version: formatVersion}
	if w.summary.Live {
		header.Metadata = liveMark
	}
	if err := w.write(header); err != nil {
		return err
	}
	return each(source, func(r record) error {
		w.summary.count(r)
		return w.write(r)
	})
}

// close writes the closing record.
func (w *writer) close() error {
	return cmp.Or(w.write(record{Type: endRecord, Records: w.summary.total()}), w.out.Flush())
}

// write keeps to ASCII, which survives a shell that guesses the encoding of a program's output.
func (w *writer) write(r record) error {
	r.Check = w.sum.check(r)
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	ascii := w.out.AvailableBuffer()
	for _, c := range string(line) {
		if c < 0x7f {
			ascii = append(ascii, byte(c))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	_, err = w.out.Write(append(ascii, '\n'))
	return err
}
