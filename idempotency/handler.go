package idempotency

import (
	"context"

	"github.com/ucpsig/ucpsig/internal/replay"
)

// KeyFrom returns the key under which the running request is stored. It has 64 hex
// digits, differs between senders, and is the same for every attempt. A unique
// constraint on it, in the handler's own transaction, prevents a second effect even
// if the store loses its record. It reports false outside a guarded request.
func KeyFrom(ctx context.Context) (string, bool) {
	run := replay.From(ctx)
	if run == nil {
		return "", false
	}
	return run.Key, true
}

// MayHaveRun reports that an earlier attempt at the running request was interrupted,
// as by a crash, and may have had its effect. The handler should then look for that
// effect before it acts. It can be true only under AllowSecondRun.
func MayHaveRun(ctx context.Context) bool {
	run := replay.From(ctx)
	return run != nil && run.MayHaveRun()
}

// MarkNotDone lets the handler say that the request is to run again if it is retried. Its
// response is sent but not stored. Answering 429, or 503 with Retry-After, says the same.
// After a completion's other 5xx answers, only that retry may complete the checkout.
func MarkNotDone(ctx context.Context) {
	if run := replay.From(ctx); run != nil {
		run.MarkNotDone()
	}
}
