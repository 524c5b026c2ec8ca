package signature

import "github.com/ucpsig/ucpsig/internal/httpx"

// A Budget limits the total memory taken up by request bodies that are being checked or
// handled, and by responses that are held back to be signed or stored. Give the same
// Budget to every verifier, guard and response signer in a process. Each one that is
// given none makes its own, of the default size.
//
// One sender, which means all profile URLs on one origin, can hold a quarter of the
// budget. All senders without an identity count as one. The last quarter of the total,
// and of each sender's share, is kept for bodies of 64 KiB or less, so that ordinary
// requests pass during a flood of large ones.
//
// A body counts as its bytes arrive. A request that does not fit gets 503 before its
// handler runs. A response is never refused, because its request has already run. It
// counts against the request's sender, whose later requests then get the 503.
type Budget = httpx.Budget

// NewBudget returns a Budget of maxBytes. Zero or less gives the default, 256 MiB.
// Allow at least twelve times the largest body that you accept.
func NewBudget(maxBytes int64) *Budget { return httpx.NewBudget(maxBytes) }
