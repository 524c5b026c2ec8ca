package replay

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// A Request is what the steps need to know about one.
type Request struct {
	Writer  http.ResponseWriter
	HTTP    *http.Request
	Body    []byte
	Call    *wire.Call
	Account *httpx.Account
	Sender  string // the profile URL whose space in the store it uses

	AllowSecondRun bool
	NeedsAnswer    bool // a handler that writes nothing has failed, and has not answered 200
	NeedsOutcome   bool // Answer is to be set even where nothing here depends on it
}

// A Run is one request on its way to the handler. It must be closed.
type Run struct {
	Request

	// Key is the scoped key, or "" if the request has none.
	Key string

	// Answer is what the handler's reply says, or the stored one.
	Answer wire.Answer

	guard   *Guard
	ctx     context.Context
	stop    context.CancelFunc // nil until ctx outlives the client
	attempt *once.Attempt      // nil unless it holds a key
	turn    *once.Turn         // nil unless it has asked for one
	action  wire.Action        // what the turn is for

	reply   *httpx.Recorder
	outer   http.Header // as it was before the handler ran
	notDone atomic.Bool

	// An MCP tool may call SaveAnswer while its request is ending, or afterwards.
	saving   sync.Mutex
	saved    *wire.Reply
	hasEnded bool
}

// Start returns a Run that holds nothing yet.
func (g *Guard) Start(r Request) *Run { return &Run{Request: r, guard: g, ctx: r.HTTP.Context()} }

// From returns the Run that holds a key for the handler of ctx, or nil.
func From(ctx context.Context) *Run {
	run, _ := ctx.Value(ctxkey.Run).(*Run)
	if run == nil || run.attempt == nil {
		return nil
	}
	return run
}

// Context returns the context for the handler. Once a key or a turn is held, it outlives
// the client, has a deadline, and ends if either is lost.
func (run *Run) Context() context.Context { return run.ctx }

func (run *Run) outliveClient() {
	if run.stop == nil {
		run.ctx, run.stop = once.Detach(run.ctx, run.guard.cfg.HandlerTimeout)
	}
}

// MayHaveRun reports that an earlier attempt at the request was interrupted.
func (run *Run) MayHaveRun() bool { return run.attempt != nil && run.attempt.TookOver }

// IsResumed is MayHaveRun, or that an earlier attempt freed its key but kept the turn.
func (run *Run) IsResumed() bool {
	return run.MayHaveRun() || (run.turn != nil && run.turn.Standing == once.Mine && run.turn.Resumed)
}

// MarkNotDone is the handler's word that it has had no effect.
func (run *Run) MarkNotDone() { run.notDone.Store(true) }

// Claim takes the request's key. If that has a stored reply, it sends that and reports true.
func (run *Run) Claim(key string) (replayed bool, _ *signature.Error) {
	if !run.Account.Fits(0) { // its response will be held
		return false, refusal.Body(httpx.ErrOverBudget, 0)
	}
	run.outliveClient()
	g := run.guard
	claim := once.Claim{
		Key:         key,
		Fingerprint: fingerprint(run.HTTP, run.Call.Payload(run.Body)),
		Owner:       run.Sender,
		Lease:       g.cfg.Lease,
		Retention:   g.keptFor(),
	}
	attempt, found, err := g.engine.Begin(run.ctx, claim)
	if found.State == once.Conflict && run.Call.Binding == wire.MCP {
		claim.Fingerprint = fingerprint(run.HTTP, run.Call.FormerPayload(run.Body))
		attempt, found, err = g.engine.Begin(run.ctx, claim)
	}
	switch {
	case err != nil:
		return false, errStore(err)
	case found.State == once.Done:
		return true, run.replay(found.Response)
	case found.State == once.Conflict:
		return false, signature.NewError(refusal.KeyConflict,
			"this Idempotency-Key was used with another method, path, query or body", nil)
	case attempt == nil:
		return false, signature.NewError(refusal.InProgress,
			"a request with this Idempotency-Key is still running; retry with the same key", nil)
	}
	run.Key = key
	run.attempt = attempt
	run.ctx = attempt.Context
	if attempt.TookOver && !run.AllowSecondRun {
		return false, refusal.NotKept("an earlier attempt at this request was interrupted and may have had its "+
			"effect, so it is not run again", nil)
	}
	return false, nil
}

// headerAnswers is kept with a stored result, and never sent. It is the hash of the
// answers to an input_required result that the call carried.
const headerAnswers = "Ucpsig-Answers"

func (run *Run) noteAnswers(h http.Header) {
	if answers := run.Call.InputResponses(); answers != nil {
		h.Set(headerAnswers, once.Hash(string(answers)))
	}
}

func (run *Run) replay(stored []byte) *signature.Error {
	run.Account.Charge(int64(len(stored)))
	reply, err := decode(stored)
	if err != nil {
		return errStore(err)
	}
	maps.DeleteFunc(reply.Header, isCredential) // records from the first release may have them
	first := reply.Header.Get(headerAnswers)
	run.noteAnswers(reply.Header)
	if first != "" && first != reply.Header.Get(headerAnswers) {
		return signature.NewError(refusal.KeyConflict, "this idempotency key was used with other inputResponses", nil)
	}
	reply.Header.Del(headerAnswers)

	w := run.Writer
	w.Header().Set(httpx.HeaderReplayed, "true")
	if err := run.Call.Replay(reply); err != nil || reply.Status == 0 {
		return refusal.NotKept("this request has run, but it failed midway or its response could not be kept", err)
	}
	if run.NeedsOutcome {
		run.Answer = run.Call.AnswerIn(reply)
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body) // fails only if the client has gone
	return nil
}

// TakeTurn waits briefly for the turn at a checkout. shop is the origin that serves it.
func (run *Run) TakeTurn(shop string, checkout wire.Resource, action wire.Action) *signature.Error {
	run.outliveClient()
	cfg := run.guard.cfg
	run.action = action
	run.turn = run.guard.engine.NewTurn(once.TurnClaim{
		Subject:     once.Hash("sale", shop, checkout.Kind, checkout.ID),
		Holder:      run.holder(action),
		Owner:       run.Sender,
		Lease:       cfg.Lease,
		PledgeLease: cfg.Lease,
		Retention:   run.guard.keptFor(),
	})
	if err := run.turn.Take(run.ctx); err != nil {
		return errStore(err)
	}
	switch run.turn.Standing {
	case once.Mine:
		run.ctx = run.turn.Context()
		return nil
	case once.Pledged:
		return refusal.NotKept("an attempt under another key to complete or cancel this "+checkout.Kind+
			" may have had its effect, so this request is not run", nil)
	case once.Finished:
		return errFinished(checkout.Kind, run.turn.Status)
	}
	return signature.NewError(signature.CodeUnavailable,
		"another request is at work on this "+checkout.Kind+", so this one was not run; try again", nil)
}

// holder says who may go on after a crash. An update can be made again by anyone, and a
// cancellation under any key.
func (run *Run) holder(action wire.Action) string {
	switch {
	case action == wire.Updates || action == wire.UpdatesPart:
		return ""
	case action == wire.Cancels:
		return "cancellation"
	case run.Key == "": // in report-only mode
		return rand.Text()
	}
	return run.Key
}

func errFinished(kind, status string) *signature.Error {
	if status == wire.Canceled {
		return signature.NewError(refusal.AlreadyCanceled, "this "+kind+" has been canceled", nil)
	}
	return signature.NewError(refusal.AlreadyCompleted, "this "+kind+" has been completed; read it for its order", nil)
}

// Refusal returns what to tell the client when err has kept the request from its handler.
// That must not pass for the outcome of an earlier attempt.
func (run *Run) Refusal(err *signature.Error) *signature.Error {
	if !run.IsResumed() {
		return err
	}
	run.Writer.Header().Set(httpx.HeaderRan, "true")
	if err.Status >= http.StatusInternalServerError {
		return err
	}
	return refusal.NotKept("an earlier attempt at this request may have had its effect, and this one is refused "+
		"("+string(err.Code)+")", err)
}

// end waits for a SaveAnswer that is under way, and refuses later ones.
func (run *Run) end() {
	run.saving.Lock()
	defer run.saving.Unlock()
	run.hasEnded = true
}

// Close gives back whatever the handler has not used. It lets go of the bodies, since the
// handler's context keeps the Run and may outlive the request.
func (run *Run) Close() {
	run.end()
	run.Request = Request{}
	run.reply = nil
	run.saved = nil
	if run.turn != nil {
		run.turn.Undo()
	}
	if run.attempt != nil {
		run.attempt.Release()
	}
	if run.stop != nil {
		run.stop()
	}
}
