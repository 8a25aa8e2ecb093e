package cli

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress shows a bar for each phase of a transfer on a terminal, and elsewhere a line.
type progress struct {
	out   io.Writer
	phase string
	bar   *progressbar.ProgressBar
}

func (p *progress) update(phase string, done, total int64) {
	if phase != p.phase {
		p.clear()
		if p.phase = phase; isTerminal(p.out) {
			p.bar = progressbar.NewOptions64(cmp.Or(total, -1), progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(phase),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
				progressbar.OptionSetWidth(30))
		} else {
			fmt.Fprintln(p.out, phase+"...")
		}
	}
	if p.bar != nil {
		_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.bar = nil
	}
}
