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
	if err := w.write(record{Type: headerRecord, Format: formatName, Version: formatVersion}); err != nil {
		return err
	}
	for r, err := range source {
		if err == nil {
			err = w.write(r)
		}
		if err != nil {
			return err
		}
		w.summary.count(r)
	}
	return nil
}

// close writes the closing record, and leaves sum as that of the data.
func (w *writer) close() error {
	defer func(sum checksum) { w.sum = sum }(w.sum)
	return cmp.Or(w.write(record{Type: endRecord, Records: w.summary.total()}), w.out.Flush())
}

// write keeps to ASCII, which survives a shell that guesses the encoding of a program's output.
func (w *writer) write(r record) error {
	r.Check = w.sum.add(r)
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
