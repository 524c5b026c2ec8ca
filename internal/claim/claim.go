// Package claim is what the replay guard and the webhook receiver share when
// they hold a key in a store.
package claim

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"
)

// Defaults of both users.
const (
	Lease        = 30 * time.Second
	Retention    = 48 * time.Hour
	StoreTimeout = 5 * time.Second
)

// ErrLost is idempotency.ErrLeaseLost.
var ErrLost = errors.New("the claim's lease was lost")

// Hash returns 64 hex digits that differ for any other list of parts. Stored
// keys and fingerprints are made with it, so it must never change.
func Hash(parts ...string) string {
	data := make([]byte, 0, 256)
	for _, part := range parts {
		data = append(binary.BigEndian.AppendUint64(data, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Detach returns a context for a store call that must not be cut short by the
// client leaving, which would leave its effect unknown.
func Detach(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

// Keep renews a lease that was asked for at since, until stop is called. The
// returned context outlives parent, and ends once the lease may have lapsed.
func Keep(parent context.Context, since time.Time, lease time.Duration, renew func(context.Context) error) (ctx context.Context, stop func()) {
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(parent))
	ctx, cancel := context.WithCancelCause(renewing)
	lapse := time.AfterFunc(lease-time.Since(since), func() { cancel(ErrLost) })
	go func() {
		defer lapse.Stop()
		// This goes on after a lapse: if nobody took over, the claim can be saved.
		for tick := time.Tick(lease / 4); ; {
			select {
			case <-renewing.Done():
				return
			case <-tick:
			}
			asked := time.Now()
			call, done := context.WithTimeout(renewing, lease/2)
			err := renew(call)
			done()
			if err == nil {
				lapse.Reset(lease - time.Since(asked))
			} else if errors.Is(err, ErrLost) {
				cancel(ErrLost)
				return
			}
		}
	}()
	return ctx, stopRenewing
}
