package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"

	"github.com/ucpsig/ucpsig/webhook"
)

// After this many failures in a row, a worker rests after each one. A dead receiver
// refuses quickly, and would otherwise keep the database busy with its retries.
const deadAfter, deadRest = 1000, 250 * time.Millisecond

// work makes one attempt. A retry is a snooze, which River does not count towards its
// limit of attempts.
func (r *runner) work(ctx context.Context, job *river.Job[undecoded]) error {
	r.mu.Lock()
	rc := cmp.Or(r.receivers[job.Queue], newReceiver()) // its queue may be on its way out
	rc.running[job.ID] = true
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(rc.running, job.ID)
		rc.wanted, rc.worked = time.Now(), time.Now()
	}()

	d, err := decode(job.EncodedArgs)
	if err != nil { // during an upgrade, another replica can read it
		r.cfg.Logger.ErrorContext(ctx, "an event is kept for later", "job", job.ID, "error", err)
		return river.JobSnooze(30 * time.Second)
	}
	// Retries are paced from the first attempt, however long the event waited for its turn.
	metadata := struct {
		Began time.Time `json:"began"`
	}{time.Now()}
	_ = json.Unmarshal(job.Metadata, &metadata) // the first attempt finds none
	d.Event.Queued = metadata.Began

	failure, failed := errors.AsType[*webhook.DeliveryError](r.cfg.Sender.Attempt(ctx, d.URL, d.Event))
	if r.record(rc, job.ID, failed) > deadAfter {
		defer time.Sleep(deadRest)
	}
	switch {
	case !failed:
		return nil
	case failure.Status == 0 && ctx.Err() != nil: // cut short by the end of Run
		return river.JobSnooze(0)
	case !failure.Retry:
		return r.giveUp(ctx, job, d, failure.Error())
	case time.Since(metadata.Began)+failure.RetryAfter > r.cfg.RetryFor:
		return r.giveUp(ctx, job, d, fmt.Sprintf("no retry was left within %v: %v", r.cfg.RetryFor, failure))
	}
	return errors.Join(river.MetadataSet(ctx, "began", metadata.Began), river.JobSnooze(failure.RetryAfter))
}

// record notes how an attempt ended, and returns the receiver's failures in a row.
func (r *runner) record(rc *receiver, job int64, failed bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rc.failures++; !failed {
		rc.failures, rc.delivered = 0, append(rc.delivered, job)
		r.nudge()
	}
	return rc.failures
}
