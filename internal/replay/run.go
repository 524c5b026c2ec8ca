package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/once"
	"github.com/ucpsig/ucpsig/internal/refusal"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// An outcome is what a handler's run means for its key and its turn.
type outcome struct {
	reply   *wire.Reply // nil if it cannot be kept
	notDone bool        // the key may be used again
	inDoubt bool        // nobody knows whether it had its effect
}

// Serve runs next with r, whose context must come from Context. It settles the key and the
// turn, and then sends the reply or returns what to send instead.
func (run *Run) Serve(next http.Handler, r *http.Request) *signature.Error {
	limit := int64(httpx.StoredLimit)
	if !run.holdsAnything() && !run.readsAnswer() {
		limit = 0 // so the reply flows straight on
	}
	run.outer = run.Writer.Header().Clone()
	run.reply = httpx.NewRecorder(run.Writer, limit, httpx.Record, run.Account)
	defer run.reply.Close()

	returned := false
	defer func() {
		if !returned { // the panic goes on up with its stack
			run.settle(outcome{notDone: run.notDone.Load(), inDoubt: true})
		}
	}()
	next.ServeHTTP(run.reply, r)
	returned = true

	if err := run.checkAnswered(); err != nil {
		run.settle(outcome{notDone: run.notDone.Load(), inDoubt: true})
		return err
	}
	run.reply.WriteHeader(http.StatusOK)
	o := run.judge()
	run.settle(o)
	if o.notDone && run.MayHaveRun() {
		run.reply.Sent.Set(httpx.HeaderRan, "true") // "not done" is true only of this attempt
	}
	run.reply.Send()
	return nil
}

func (run *Run) holdsAnything() bool { return run.attempt != nil || run.turn != nil }

func (run *Run) readsAnswer() bool {
	return run.turn != nil || (run.Call.Binding == wire.MCP && (run.attempt != nil || run.NeedsOutcome))
}

// checkAnswered fails unless the handler has given the request's answer.
func (run *Run) checkAnswered() *signature.Error {
	h := run.Writer.Header()
	isFenced := run.attempt != nil && run.attempt.IsFenced()
	if isFenced && !run.reply.Passed {
		h.Set(httpx.HeaderRan, "true")
		return signature.NewError(refusal.InProgress,
			"another attempt has taken this request over; retry with the same Idempotency-Key", once.ErrLost)
	}
	stopped := context.Cause(run.ctx)
	if run.reply.Status != 0 || (stopped == nil && !run.NeedsAnswer) {
		return nil
	}
	if !run.notDone.Load() {
		return refusal.NotKept("the handler gave no answer, and the request may have had its effect", stopped)
	}
	if run.MayHaveRun() {
		h.Set(httpx.HeaderRan, "true")
	}
	return signature.NewError(signature.CodeUnavailable,
		"this attempt was stopped before it had any effect; retry with the same Idempotency-Key", stopped)
}

// judge reads the handler's reply.
func (run *Run) judge() outcome {
	reply := &wire.Reply{Status: run.reply.Status, Header: run.reply.Sent, Body: run.reply.Body}
	if run.readsAnswer() {
		run.Answer = run.Call.AnswerIn(reply)
	}
	if reply.Header.Get(httpx.HeaderRan) != "" { // a layer of ours failed after the handler had run
		return outcome{inDoubt: true}
	}
	if run.Call.SaysNotDone(run.withoutOuterAdvice(reply), run.Answer) {
		return outcome{notDone: true}
	}
	// An error from a handler that was stopped may say only that it gave up waiting for its charge.
	wasCutShort := run.Answer.Refused && run.ctx.Err() != nil
	o := outcome{notDone: run.notDone.Load(), inDoubt: run.Answer.Crashed || run.Answer.IsHidden || wasCutShort}
	if run.reply.Overflow || reply.Status < http.StatusOK {
		o.inDoubt = true
		return o
	}
	o.reply = reply
	return o
}

// withoutOuterAdvice leaves out what outer middleware has said about retrying. Only the
// handler knows that nothing was done.
func (run *Run) withoutOuterAdvice(reply *wire.Reply) *wire.Reply {
	own := *reply
	for _, name := range []string{"Retry-After", "Www-Authenticate"} {
		if outer := run.outer[name]; outer != nil && slices.Equal(outer, reply.Header[name]) {
			own.Header = own.Header.Clone()
			own.Header.Del(name)
		}
	}
	return &own
}

// settle records an outcome. A turn that is to be free goes first. If the key went first and
// the process died, the turn would wait for ever for a key that only replays.
func (run *Run) settle(o outcome) {
	run.end()
	turn := run.turn
	switch {
	case turn == nil:
	case run.finishes(run.Answer) && !o.notDone:
		once.Together(func() { run.store(o.reply) }, func() { turn.Finish(run.Answer.Status) })
		return
	case o.inDoubt:
		turn.Keep(0)
	case o.notDone || run.followsCancellation():
		turn.Undo()
	default:
		turn.Free(false)
	}
	if o.notDone && run.attempt != nil {
		run.attempt.Release()
		return
	}
	run.store(o.reply)
}

// finishes reports an answer after which the checkout can never change again.
func (run *Run) finishes(a wire.Answer) bool { return a.IsFinal() && run.action != wire.UpdatesPart }

// followsCancellation reports a cancellation that has found another in doubt. They share a
// pledge, but if this one is refused, that says nothing of the other.
func (run *Run) followsCancellation() bool { return run.action == wire.Cancels && run.turn.Resumed }

// store completes the key with a reply, or with the bare fact that the request has run.
func (run *Run) store(reply *wire.Reply) {
	if run.attempt == nil {
		return
	}
	if reply == nil {
		run.attempt.Complete(notKept)
		return
	}
	kept := &wire.Reply{Status: reply.Status, Header: endToEnd(reply.Header, run.outer), Body: reply.Body}
	run.noteAnswers(kept.Header)
	saved := run.saved
	if saved != nil && saved.Status == kept.Status && bytes.Equal(bytes.TrimSpace(saved.Body), bytes.TrimSpace(kept.Body)) {
		run.attempt.Confirm(encode(kept))
		return
	}
	run.attempt.Complete(encode(kept))
}

// IsGuardedBy reports whether s is the store that holds the request's key.
func (run *Run) IsGuardedBy(s once.Store) bool { return run.attempt.IsGuardedBy(s) }

// SaveAnswer records a JSON answer, and what it means for the turn, as part of tx.
func (run *Run) SaveAnswer(tx once.Execer, status int, body []byte) error {
	run.saving.Lock()
	defer run.saving.Unlock()
	if run.hasEnded {
		return errors.New("the request has ended")
	}
	if status < http.StatusOK || status > 599 || !httpx.BodyAllowed(status) {
		return fmt.Errorf("a response with a body cannot have status %d", status)
	}
	if !json.Valid(body) {
		return errors.New("it is not valid JSON")
	}
	reply := run.Call.Result(status, bytes.Clone(body))
	if len(reply.Body) > httpx.StoredLimit {
		return fmt.Errorf("its response would be larger than the %d bytes that are stored", httpx.StoredLimit)
	}
	if run.Call.Binding == wire.REST { // on MCP the header is the server's, and is in use by another goroutine
		reply.Header = endToEnd(run.reply.Header(), run.outer)
		httpx.ForgetBytes(reply.Header)
		if !httpx.IsJSON(reply.Header) {
			reply.Header.Set("Content-Type", "application/json")
		}
	}
	run.noteAnswers(reply.Header)
	if err := run.attempt.Save(tx, encode(reply)); err != nil {
		return err
	}
	run.saved = reply
	if run.turn == nil {
		return nil
	}
	err := run.saveTurn(tx, run.Call.AnswerIn(reply))
	if errors.Is(err, once.ErrLost) {
		run.attempt.Fence()
	}
	return err
}

func (run *Run) saveTurn(tx once.Execer, a wire.Answer) error {
	switch {
	case run.finishes(a):
		return run.turn.Save(tx, a.Status)
	case run.followsCancellation():
		return nil
	}
	return run.turn.Save(tx, "")
}
