package core

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/metastore/metastore"
	"github.com/metastore/metastore/internal/member"
	"github.com/metastore/metastore/internal/optional"
)

// longestWait bounds one wait for a notification, as the Store does.
const longestWait = time.Minute

// channel is the member's use of one notification channel. A notification is only a hint to read
// again: a member that gets none still polls.
type channel struct {
	name string
	// token is the last one seen, and heardAt when a wait last succeeded.
	token   string
	heardAt time.Time
	waits   series
	// toSend asks for a notification to be sent.
	toSend bool
	sends  series
	sent   int
	// cannotSend means that the store does not let this member notify.
	cannotSend bool
	// unsupported means that the backend has no notifications at all.
	unsupported bool
}

// listening reports whether the member would have heard of a notification within a poll or so.
func (c *channel) listening(m *Machine) bool {
	return !m.reached(c.heardAt.Add(2*m.cfg.PollInterval + m.cfg.RetryDelay()))
}

func (m *Machine) advanceNotifications() {
	m.send(&m.group)
	m.send(&m.free)
	if m.leaving.begun || !m.beats.Joined() {
		return
	}
	m.await(&m.group, func() {
		m.survey.requested = true
		m.owned.ClaimSoon() // whoever left or was expired released nothing
		if strings.HasPrefix(m.group.token, member.RenewPrefix) {
			m.owned.RenewSoon(m.now())
		}
	})
	if m.owned.Lacking() {
		m.await(&m.free, m.owned.ClaimSoon)
	}
}

func (m *Machine) await(c *channel, notified func()) {
	if c.unsupported || !c.waits.begin(m) {
		return
	}
	name, last, wait, sent := c.name, c.token, min(m.cfg.PollInterval, longestWait), m.now()
	query(m, "AwaitNotification", wait+m.readTimeout(), func(ctx context.Context, store *metastore.Store) (string, error) {
		return store.AwaitNotification(ctx, name, last, wait)
	}, func(token string, err error) {
		c.waits.end(sent.Add(wait))
		switch {
		case optional.Missing(err):
			c.unsupported, c.waits.at = errors.Is(err, errors.ErrUnsupported), m.now().Add(longestRest)
		case err != nil: // the polls that stand in for it report an outage
		case token != last:
			c.token, c.heardAt, c.waits.at = token, m.now(), m.now()
			notified()
		default:
			c.heardAt = m.now()
		}
	})
}

func (m *Machine) send(c *channel) {
	if !c.toSend || c.unsupported || !c.sends.begin(m) {
		return
	}
	c.toSend = false
	c.sent++
	m.notify(c.name, m.cfg.Nonce+strconv.Itoa(c.sent), m.readTimeout(), func(err error) {
		c.sends.end(m.now())
		if refused := optional.Missing(err); refused != c.cannotSend && (refused || err == nil) {
			if c.cannotSend = refused; refused && c == &m.group && !errors.Is(err, errors.ErrUnsupported) {
				m.log(slog.LevelInfo, "notifications cannot be sent, so the group is read at every poll", slog.Any("error", err))
			}
			m.beats.Change(false)
		}
		if c.unsupported = errors.Is(err, errors.ErrUnsupported); err != nil {
			c.toSend, c.sends.at = true, m.now().Add(m.cfg.RetryDelay())
		}
		if c.cannotSend {
			c.sends.at = m.now().Add(longestRest)
		}
	})
}

func (m *Machine) notify(channel, token string, timeout time.Duration, then func(error)) {
	write(m, "Notify", timeout, func(ctx context.Context, store *metastore.Store) error { return store.Notify(ctx, channel, token) }, then)
}
