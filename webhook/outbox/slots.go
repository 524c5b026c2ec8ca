package outbox

// A job needs a slot to run, and makes one attempt at a time, so the slots of a Run limit its
// attempts. A receiver has more slots than workers, so that some of its jobs can make attempts
// while others wait for the database. Its gate lets only Config.Workers of them do so at once.

import "maps"

const (
	maxSlots        = 8192
	maxSlotsPerHost = 4096
	slotsPerWorker  = 4
)

// slots counts the slots that are taken.
type slots struct {
	perReceiver int // the limit
	total       int
	byHost      map[string]int
	byReceiver  map[string]int
}

func newSlots(perReceiver int) *slots {
	return &slots{perReceiver: perReceiver, byHost: map[string]int{}, byReceiver: map[string]int{}}
}

func (s *slots) clone() *slots {
	clone := *s
	clone.byHost = maps.Clone(s.byHost)
	clone.byReceiver = maps.Clone(s.byReceiver)
	return &clone
}

// take takes up to want slots for a receiver, and returns how many it got.
func (s *slots) take(receiver string, want int) int {
	got := 0
	for got < want && s.hasRoom(receiver) {
		s.add(receiver, 1)
		got++
	}
	return got
}

// hasRoom makes receivers that hang leave room for others. Half of each limit is kept for
// receivers that have no slot. Of the other half, none gets more than it leaves free.
func (s *slots) hasRoom(receiver string) bool {
	has := s.byReceiver[receiver]
	onHost := s.byHost[hostOf(receiver)]
	if has == 0 {
		return onHost < maxSlotsPerHost && s.total < maxSlots
	}
	free := min(maxSlotsPerHost/2-onHost, maxSlots/2-s.total)
	return has < s.perReceiver && has < free
}

func (s *slots) add(receiver string, n int) {
	s.total += n
	addCount(s.byHost, hostOf(receiver), n)
	addCount(s.byReceiver, receiver, n)
}

func addCount(counts map[string]int, name string, n int) {
	counts[name] += n
	if counts[name] == 0 {
		delete(counts, name)
	}
}

// A gate holds a value for each attempt that is under way to one receiver.
type gate chan struct{}

// takeSlot returns the receiver's gate, or nil if there is no slot for it.
func (r *runner) takeSlot(receiver string) gate {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.slots.take(receiver, 1)
	if taken == 0 {
		return nil
	}
	if r.gates[receiver] == nil {
		r.gates[receiver] = make(gate, r.cfg.Workers)
	}
	return r.gates[receiver]
}

func (r *runner) freeSlot(receiver string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slots.add(receiver, -1)
	if r.slots.byReceiver[receiver] == 0 {
		delete(r.gates, receiver)
	}
}
