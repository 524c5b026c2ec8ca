package outbox

import "maps"

// The most attempts that one Run makes at a time. The second half of each limit is kept for
// receivers that have no attempt under way, so that those that hang leave room for others.
const (
	maxAttempts        = 4096
	maxAttemptsPerHost = 2048
)

// slots counts the jobs of a Run, each of which makes one attempt at a time.
type slots struct {
	workers    int // Config.Workers
	total      int
	byHost     map[string]int
	byReceiver map[string]int
}

func newSlots(workers int) *slots {
	return &slots{workers: workers, byHost: map[string]int{}, byReceiver: map[string]int{}}
}

func (s *slots) clone() *slots {
	return &slots{workers: s.workers, total: s.total, byHost: maps.Clone(s.byHost), byReceiver: maps.Clone(s.byReceiver)}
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

func (s *slots) free(receiver string) {
	s.add(receiver, -1)
}

func (s *slots) hasRoom(receiver string) bool {
	onHost := s.byHost[hostOf(receiver)]
	if s.byReceiver[receiver] == 0 {
		return onHost < maxAttemptsPerHost && s.total < maxAttempts
	}
	return s.byReceiver[receiver] < s.workers && onHost < maxAttemptsPerHost/2 && s.total < maxAttempts/2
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
