package outbox

// A job needs a slot, and makes one attempt at a time, so the slots of a Run limit its attempts.
// A receiver has more slots than workers, so that some of its jobs can make attempts while others
// wait for the database.

import "maps"

const (
	workers = 32 // attempts at a time to one receiver, which is a webhook URL without its query

	maxSlots            = 8192
	maxSlotsPerHost     = 4096
	maxSlotsPerReceiver = 4 * workers
)

// slots counts the slots that are taken.
type slots struct {
	total      int
	byHost     map[string]int
	byReceiver map[string]int
}

func newSlots() *slots {
	return &slots{byHost: map[string]int{}, byReceiver: map[string]int{}}
}

func (s *slots) clone() *slots {
	clone := *s
	clone.byHost = maps.Clone(s.byHost)
	clone.byReceiver = maps.Clone(s.byReceiver)
	return &clone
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
	return has < maxSlotsPerReceiver && has < free
}

func (s *slots) take(receiver string) { s.add(receiver, 1) }
func (s *slots) free(receiver string) { s.add(receiver, -1) }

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
