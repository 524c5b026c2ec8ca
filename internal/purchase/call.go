package purchase

// This file is the loop that carries decisions out. What must stay true:
//
//   - A completion is recorded in the store before it is sent.
//   - A call that changes something ends in the business's answer, in a result that means that
//     nothing ran, or with its doubt listed for Track.
//   - It is so listed from before it is sent until its outcome is handed over, because whatever
//     wraps the client may return first, or drop our error.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/wire"
)

// A message is a request that can be sent any number of times.
type message struct {
	request   *http.Request
	body      []byte
	operation *wire.Call
}

// A call is one request of the caller's, with all its attempts and reads.
type call struct {
	*Client
	message
	ctx      context.Context
	stop     context.CancelFunc
	deadline time.Time
	pauses   backoff.ExponentialBackOff
	key      string // empty if the call changes nothing
	doubt    *doubt
	turn     *once.Turn // nil unless it is a completion
	relay    *relay     // nil unless its reply may be a stream

	known    known
	sent     int
	last     *attempt // at the call itself
	read     *attempt // at reading the checkout, since then
	storeErr error    // of the latest try for the turn

	denials    int  // reads in a row that lacked credentials
	canBeAsked bool // whatever a later read says
	readHasKey bool
}

func (c *Client) newCall(m message) *call {
	ctx, stop := context.WithCancel(m.request.Context())
	x := &call{
		Client:  c,
		message: m,
		ctx:     ctx,
		stop:    stop,
		last:    &attempt{err: errors.New("the request was not sent")},
		pauses: backoff.ExponentialBackOff{
			InitialInterval:     100 * time.Millisecond,
			MaxInterval:         4 * time.Second,
			Multiplier:          1.6,
			RandomizationFactor: 0.5,
		},
	}
	limit := c.Platform.limits.For
	if m.operation.Effect != wire.Reads && httpx.Changes(m.request.Method) {
		x.key = m.request.Header.Get(httpx.HeaderKey)
		x.known.completes = m.operation.Effect == wire.Completes
	}
	if x.known.completes {
		limit = c.Platform.forCompletion
	}
	x.deadline = time.Now().Add(limit)
	if sooner, ok := ctx.Deadline(); ok && sooner.Before(x.deadline) {
		x.deadline = sooner
	}
	return x
}

// run makes the call from its start to its end.
func (c *call) run() *attempt {
	inTime, cancel := context.WithDeadlineCause(c.ctx, c.deadline, errAttemptTimeout) // c.ctx lasts while the caller reads
	defer cancel()
	if c.known.completes {
		c.takeTurn(inTime)
		defer c.turn.Keep(c.Platform.limits.ResendAfter) // only a panic leaves it anything to do
		if c.storeErr != nil {
			return c.end(unknown) // only the store could tell that no earlier call has paid
		}
	} else if c.key != "" {
		c.doubt = newDoubt(c.ctx, RouteOf(c.request.URL)+" "+c.operation.Tool+" "+c.key, c.key)
		c.known.resumed = c.doubt.wasListed()
	}
	for {
		if c.known.inDoubt() {
			c.doubt.raise(c.cause())
		}
		switch next := decide(c.known); next {
		case send:
			c.send()
		case readCheckout:
			c.readCheckout()
		case wait:
			c.wait(inTime)
		default:
			return c.end(next)
		}
	}
}

func (c *call) takeTurn(ctx context.Context) {
	checkout := c.operation.Completed()
	if checkout == "" { // so only its own key can be protected
		checkout = "key " + c.key
	}
	subject := once.Hash("purchase", c.Business, checkout)
	c.doubt = newDoubt(c.ctx, subject, c.key)
	c.doubt.raise(errNoAnswerYet) // an earlier process may have sent it

	// An attempt can outlast its process's last renewal by one lease, and a lease is renewed
	// when a quarter of it has passed. So after a crash, the pledge still holds for ResendAfter.
	resendAfter := c.Platform.limits.ResendAfter
	lease := min(max(resendAfter/6, 2*time.Second), once.Lease)
	c.turn = c.Platform.turns.NewTurn(once.TurnClaim{
		Subject:     subject,
		Holder:      once.Hash(c.key),
		Owner:       httpx.OriginOf(c.Business), // the business's events do not use up this space
		Lease:       lease,
		PledgeLease: (resendAfter + lease) / 3 * 4,
		Retention:   once.Retention,
	})
	c.renewStanding(ctx)
}

// renewStanding leaves the standing Busy if the store fails, which allows nothing.
func (c *call) renewStanding(ctx context.Context) {
	c.storeErr = c.turn.Take(ctx)
	c.known.standing = c.turn.Standing
	c.known.visited = c.turn.Visited
	c.known.resumed = c.known.resumed || c.turn.Resumed

	// A checkout that was in progress may have come to need the buyer too.
	c.known.neededBuyer = c.known.neededBuyer || c.turn.Status != ""
	c.canBeAsked = c.canBeAsked || c.turn.Status == wire.InProgress // that answer tells a platform to ask
}

func (c *call) send() {
	c.doubt.raise(errNoAnswerYet)
	c.last.close()
	began := time.Now()
	c.last = c.exchange(c.message, forCaller)
	c.read = nil
	c.sent++
	if c.last.home != nil { // the checkout is read where a redirect has led
		c.request.URL = c.last.home
	}

	k := &c.known
	k.last = c.last.classify(k.completes, k.inDoubt())
	k.neededBuyer = k.neededBuyer || k.reading == needsBuyer
	k.reading = unread
	k.rested = false
	k.isSpent = c.sent == c.Platform.limits.Attempts || (c.last.strayed && c.key != "") // another origin is not told the key
	c.checkTime()
	if c.key != "" && (k.last.mayHaveRun() || c.last.hintsAtRun()) {
		k.resumed = true
	}
	resendAfter := c.Platform.limits.ResendAfter
	switch {
	case !k.completes:
	case k.last.mayHaveRun():
		c.pause(resendAfter)
	case k.last == refused && k.resumed && !c.last.isDecline(): // a shop that is still charging may say so in any words
		c.pause(resendAfter - time.Since(began))
	}
	if !k.inDoubt() && k.last == notDone {
		c.doubt.clear()
	}
}

// pause makes the turn Early for a time, for every process.
func (c *call) pause(d time.Duration) {
	c.turn.Pause(d)
	c.known.standing = c.turn.Standing
}

func (c *call) readCheckout() {
	defer c.checkTime()
	request, body := c.operation.ReadOfCheckout(c.request, c.readHasKey)
	if request == nil {
		c.known.reading = cannotAsk
		return
	}
	operation := c.operation.Binding.Read(request, body, c.Site)
	c.read = c.exchange(message{request: request, body: body, operation: operation}, forRecovery)
	c.read.close()
	c.known.reading = c.read.asReading()

	// A read's key is optional, but one shop's schema demands it and another's refuses it.
	if c.read.answer.Failed && !c.read.answer.Crashed {
		c.readHasKey = !c.readHasKey
	}

	// A checkout that was there, and now is not, has more likely finished than never run.
	c.canBeAsked = c.canBeAsked || c.known.reading.showsCheckout()
	if c.canBeAsked && c.known.reading == cannotAsk {
		c.known.reading = failed
	}

	// Credentials are asked for afresh each time, so one refusal may be the last of an old token.
	const maxDenials = 3
	c.denials++
	if !c.read.needsCredentials() {
		c.denials = 0
	}
	if c.denials == maxDenials {
		c.known.reading = denied
	}
}

// wait pauses, unless that would be in vain.
func (c *call) wait(ctx context.Context) {
	pause := max(c.latest().retryAfter(), c.pauses.NextBackOff())
	if pause >= time.Until(c.deadline) || httpx.Sleep(ctx, pause) != nil {
		c.known.isTimeUp = true
		return
	}
	c.known.rested = true
	c.known.reading = unread
	if c.turn != nil {
		c.renewStanding(ctx)
	}
	c.checkTime()
}

func (c *call) checkTime() {
	c.known.isTimeUp = c.ctx.Err() != nil || !time.Now().Before(c.deadline)
}

func (c *call) latest() *attempt {
	if c.read != nil {
		return c.read
	}
	return c.last
}

var (
	errNoAnswerYet = errors.New("no answer has come")
	errAtWork      = errors.New("another call is completing this checkout")
	errAnotherKey  = errors.New("a completion of this checkout under another key may have run, " +
		"so this one was not sent; that one has to be sent again first")
)

// cause says what stands between the call and its answer. What went wrong last comes first.
func (c *call) cause() error {
	var causes []error
	if c.storeErr != nil {
		causes = append(causes, fmt.Errorf("no completion is sent while PlatformConfig.Store fails: %w", c.storeErr))
	}
	if c.read != nil && c.known.reading != cannotAsk && !c.read.asReading().showsCheckout() {
		causes = append(causes, fmt.Errorf("reading the checkout: %w", c.read.failure()))
	}
	switch {
	case c.sent > 0 || !c.known.inDoubt():
		causes = append(causes, c.last.failure())
	case c.known.standing == once.Finished:
		causes = append(causes, fmt.Errorf("the checkout is already %s, but the business does not show it", c.turn.Status))
	case c.known.standing == once.Pledged:
		causes = append(causes, errAnotherKey)
	case c.known.standing == once.Busy && c.storeErr == nil:
		causes = append(causes, errAtWork)
	default:
		causes = append(causes, errNoAnswerYet)
	}
	if stopped := context.Cause(c.ctx); stopped != nil && !errors.Is(errors.Join(causes...), stopped) {
		causes = append(causes, stopped)
	}
	return errors.Join(causes...)
}

// end settles the turn and the doubt, and returns what the caller gets.
func (c *call) end(d decision) *attempt {
	final := c.last
	if d == answerWithCheckout {
		c.last.close()
		final = c.read
		final.giveOwnID(c.operation)
	}
	hasOutcome := d == answerWithCheckout || (d == answer && (c.known.last == answered || c.known.last == refused))
	switch status := final.answer.Status; {
	case c.turn == nil:
	case !hasOutcome:
		c.turn.Undo()
	case final.answer.IsFinal():
		c.turn.Finish(status)
	case readingOf(status).isSettled() && status != c.turn.Status:
		c.turn.Reopen(status)
	default:
		c.turn.Free(true)
	}

	// A caller whose context has ended may have stopped waiting, and never see the outcome.
	isStopped := c.ctx.Err() != nil
	switch {
	case hasOutcome && isStopped:
		c.doubt.raise(context.Cause(c.ctx))
	case hasOutcome:
		c.doubt.resolve()
	case d == answer:
		c.doubt.clear()
	default:
		c.doubt.raise(c.cause())
	}
	if d == unknown {
		final.close()
		return &attempt{err: &UnknownOutcomeError{Key: c.key, Err: c.cause()}}
	}
	if !hasOutcome && (final.err != nil || isStopped) {
		final.close()
		return &attempt{err: c.cause()}
	}
	return final
}
