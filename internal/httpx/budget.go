package httpx

import (
	"errors"
	"sync"
)

// ErrOverBudget reports that there is no room for a body at the moment.
var ErrOverBudget = errors.New("the budget for buffered bodies is spent; see signature.Budget")

// ordinary is the size up to which a body may use the last quarter of a limit.
const ordinary = 64 << 10

// A Budget is signature.Budget, which documents it. It has no methods, which users would see.
type Budget struct {
	total int64
	share int64 // the most that one sender may use

	mu       sync.Mutex
	used     int64 // counts no sender past its share, so that an overdraft stops only its owner
	bySender map[string]int64
}

// NewBudget returns a Budget of total bytes, or of the default if total is not positive.
func NewBudget(total int64) *Budget {
	if total <= 0 {
		total = 256 << 20
	}
	return &Budget{total: total, share: total / 4, bySender: map[string]int64{}}
}

// BudgetOrDefault returns b, or a new Budget if b was not made by NewBudget.
func BudgetOrDefault(b *Budget) *Budget {
	if b == nil || b.bySender == nil {
		return NewBudget(0)
	}
	return b
}

// An Account is what one request holds of a Budget. A nil one has no limit.
type Account struct {
	budget *Budget
	sender string
	held   int64
	closed bool
}

// OpenAccount returns an empty Account, which must be closed. Senders count by the origin of
// their profile URL, since any path or query makes a new URL. Unidentified senders
// share the URL "".
func OpenAccount(b *Budget, profileURL string) *Account {
	if b == nil {
		return nil
	}
	return &Account{budget: b, sender: OriginOf(profileURL)}
}

// Fits reports whether there is room for n more bytes.
func (a *Account) Fits(n int64) bool { return a.take(n, 0) }

// Take charges n bytes, if there is room for them.
func (a *Account) Take(n int64) bool { return a.take(n, n) }

// take charges n bytes if there is room for needed, in one step, so that
// concurrent requests cannot all be given the same room.
func (a *Account) take(needed, n int64) bool {
	if a == nil {
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	total := b.total
	share := b.share
	if a.held+needed > ordinary {
		total = total / 4 * 3
		share = share / 4 * 3
	}
	fits := needed < total-b.used && needed < share-b.bySender[a.sender]
	if fits {
		a.add(n)
	}
	return fits
}

// Charge counts n bytes that are in memory already, whether or not they fit.
func (a *Account) Charge(n int64) {
	if a != nil {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		a.add(n)
	}
}

// Close gives back all that the Account holds.
func (a *Account) Close() {
	if a != nil {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		a.add(-a.held)
		a.closed = true // a handler's stray goroutine may write on
	}
}

func (a *Account) add(n int64) {
	if a.closed || n == 0 {
		return
	}
	b := a.budget
	before := b.bySender[a.sender]
	after := before + n
	a.held += n
	b.used += min(after, b.share) - min(before, b.share)
	b.bySender[a.sender] = after
	if after == 0 {
		delete(b.bySender, a.sender)
	}
}
