package signature

import "github.com/ucpsig/ucpsig/internal/httpx"

// A Budget limits the memory that request bodies and held-back responses take up
// together. Give the same Budget to every verifier, guard and signer in a process.
// Each one that is given none has a budget of its own, of the default size.
//
// One sender, which means one profile URL, can hold a quarter of the budget, and
// all unidentified senders count as one. The last quarter of each limit is kept
// for bodies of 64 KiB or less, so ordinary requests pass during a flood of large
// ones. A body counts as its bytes arrive. A request that does not fit gets 503
// before its handler runs. A response is never refused: it counts against its
// sender, whose later requests then get the 503.
type Budget httpx.Budget

// NewBudget returns a Budget of maxBytes. Zero or less gives the default, 256 MiB.
// Allow at least six times the largest body that you accept.
func NewBudget(maxBytes int64) *Budget { return (*Budget)(httpx.NewBudget(maxBytes)) }
