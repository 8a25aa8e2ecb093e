package coalesce

import "sync"

// capacity bounds a lane. Further callers wait for room, or for their context.
const capacity = 4096

// lane holds the waiting writes of one kind, in the order of their arrival.
type lane[T any] struct {
	waiting chan *Write[T]

	mu    sync.Mutex
	front []*Write[T] // postponed writes, the next one last
}

func (l *lane[T]) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.front) + len(l.waiting)
}

func (l *lane[T]) putBack(w *Write[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.front = append(l.front, w)
}

// take removes up to limit writes whose callers are still waiting.
func (l *lane[T]) take(limit int) (writes []*Write[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(writes) < limit && len(l.front)+len(l.waiting) > 0 {
		var w *Write[T]
		if last := len(l.front) - 1; last >= 0 {
			w, l.front[last], l.front = l.front[last], nil, l.front[:last]
		} else {
			w = <-l.waiting
		}
		if w.Abandoned() == nil {
			writes = append(writes, w)
		}
	}
	return writes
}
