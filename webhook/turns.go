package webhook

// Two events of one order often have the same timestamp, which counts whole seconds. A receiver
// can then tell the later one only by its arriving later, so calls of Send for one order take turns.

import (
	"cmp"
	"slices"
	"sync"

	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A sentOrder is what the events that must arrive in order have in common.
type sentOrder struct {
	tenant string
	url    string
	id     string
}

func orderOf(url string, e Event) sentOrder {
	if to, err := httpx.ParseURL(url); err == nil { // the first attempt reports a bad one
		to.Path = cmp.Or(to.Path, "/")
		url = to.String()
	}
	named := NewEvent(e.Body).OrderID // an Event that was made by hand may lack it
	return sentOrder{tenant: e.Tenant, url: url, id: cmp.Or(named, e.OrderID, e.ID)}
}

// orderTurns has a line of calls for each order that is being sent. Its zero value is ready to use.
type orderTurns struct {
	mu    sync.Mutex
	lines map[sentOrder][]chan struct{} // only the first channel of a line is closed
}

// join puts a call at the end of the order's line. turn is closed once it is the first. The
// call must leave the line, whether or not its turn came.
func (t *orderTurns) join(order sentOrder) (turn <-chan struct{}, leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[sentOrder][]chan struct{}{}
	}
	place := make(chan struct{})
	if len(t.lines[order]) == 0 {
		close(place)
	}
	t.lines[order] = append(t.lines[order], place)
	return place, func() { t.leave(order, place) }
}

func (t *orderTurns) leave(order sentOrder, place chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	position := slices.Index(t.lines[order], place)
	line := slices.Delete(t.lines[order], position, position+1)
	if len(line) == 0 {
		delete(t.lines, order)
		return
	}
	t.lines[order] = line
	if position == 0 {
		close(line[0])
	}
}
