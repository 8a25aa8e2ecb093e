package conformance

import (
	"errors"
	"fmt"

	"github.com/metastore/metastore"
)

// The cases of Reopening in which Open must refuse.

// openOrNot opens a DSN that the backend may not understand, and takes a panic for a refusal.
func (h *harness) openOrNot(dsn string) (s *metastore.Store, err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("a panic in Open: %v", failure)
		}
	}()
	return metastore.Open(h.ctx, dsn, metastore.WithClock(h.now))
}

// tryOpen opens a handle and closes it again.
func (h *harness) tryOpen(dsn string) error {
	h.Helper()
	s, err := h.openOrNot(dsn)
	if err == nil {
		h.close(s)
	}
	return err
}

func migrateFalseCreatesNothing(h *harness) {
	const rule = "with migrate=false, Open creates nothing, and a store that is missing is ErrIncompatible"
	dsn := withParameter(h.dsn, "migrate=false")
	// Whether the backend accepts the parameter shows only later, once the store exists.
	first, second := h.tryOpen(dsn), h.tryOpen(dsn)
	h.restart()
	h.register(alice)
	s, err := h.openOrNot(dsn)
	if err != nil && !errors.Is(err, metastore.ErrIncompatible) {
		h.notChecked("the backend does not accept migrate=false: " + err.Error())
	}
	h.ok(err, "with migrate=false, a store that exists opens")
	h.closeLater(s)
	if _, err := s.GetAgent(h.ctx, alice); errors.Is(err, metastore.ErrNotFound) {
		h.notChecked("with migrate=false added, the DSN names another store")
	}
	h.a = s
	h.createTopic(orders, 1)
	h.fill(orders, 0)
	if h.cfg.storeExists {
		h.notChecked("that migrate=false creates nothing shows only on a store that does not exist yet, as under Run")
	}
	if first == nil {
		h.Errorf("%s\nbut it opened a store that did not exist. (The DSN that Run is given must name one that does not.)", rule)
		h.FailNow()
	}
	h.is(first, metastore.ErrIncompatible, rule)
	h.is(second, metastore.ErrIncompatible, rule+", the second time too")
}

func newerFormatIsRefused(h *harness) {
	const rule = "a store in a newer format is ErrIncompatible"
	switch {
	case h.cfg.newerFormat == nil:
		h.notChecked("the suite cannot plant a newer format without the option WithNewerFormat")
	case h.cfg.storeExists:
		h.notChecked("a newer format would spoil the one store that Check has; use Run")
	}
	h.restart()
	h.setUp(1)
	h.fill(orders, 0)
	unmigrated := withParameter(h.dsn, "migrate=false")
	acceptsParameter := false
	if s, err := h.openOrNot(unmigrated); err == nil {
		acceptsParameter = errOf(s.GetTopic(h.ctx, orders)) == nil
		h.close(s)
	}
	h.closeAll()
	h.ok(h.cfg.newerFormat(h.ctx, h.dsn), "the function given to WithNewerFormat succeeds")
	keys := func() int {
		if h.cfg.keyCount == nil {
			return 0
		}
		return h.keys()
	}
	before := keys()
	h.is(h.tryOpen(h.dsn), metastore.ErrIncompatible, rule)
	h.is(h.tryOpen(h.dsn), metastore.ErrIncompatible, rule+" and is left untouched, so it is refused again")
	if acceptsParameter {
		h.is(h.tryOpen(unmigrated), metastore.ErrIncompatible, rule+", with migrate=false too")
	}
	equal(h, before, keys(), rule+" and is left untouched, with as many keys as before")
}
