package ap2

import (
	"net/http"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/internal/wire"
	"github.com/ucpsig/ucpsig/signature"
)

// SignCheckouts signs every checkout in next's responses to requests for which
// AP2 was negotiated. On MCP, a checkout in the result's text becomes a copy of
// the signed one, and so does one that comes back as the result of a task. The output
// schemas in tools/list gain the member "ap2". An event stream flows on as each event
// is complete.
//
// Mount it outside the idempotency guard, so that a replay is signed with the
// current key, and inside any response signer or compression. A signed response
// loses the handler's ETag and digests, which described other bytes.
//
// A checkout is never sent unsigned. If signing fails, the answer is a 503 without
// Retry-After, or in a stream a JSON-RPC error. The guard has the outcome by then,
// so a retry with the same idempotency key gets it.
func (m *Merchant) SignCheckouts(binding Binding, next http.Handler) http.Handler {
	return m.middleware(binding, next, (*exchange).signCheckouts)
}

func (x *exchange) signCheckouts(next http.Handler) {
	failure := x.readCall()
	if failure == nil && x.mustSign() && !usable(x.cfg.Key().Public()) {
		failure = cannotSign(CodeAuthorizationMissing, "the request was not run, because "+errKeyType.Error(), nil)
	}
	if failure != nil && x.negotiated {
		x.refuseUnrun(failure)
		return
	}
	if failure != nil || !x.mayNeedEditing() {
		next.ServeHTTP(x.w, x.r)
		return
	}
	editor := wire.Editor{
		Edit:   x.signMessage,
		Strict: x.mustSign() || x.call.PollsTask(),
		Limit:  x.cfg.MaxBodyBytes,
	}
	if x.call.ListsTools() {
		editor.Edit = declareAP2
	}
	editor.Serve(x.w, x.r, next, x.binding, x.account, x.notSigned)
}

// mustSign reports a call whose answer is a checkout under AP2.
func (x *exchange) mustSign() bool { return x.negotiated && x.call.OnCheckout() }

// mayNeedEditing includes MCP's own messages that need name no profile, and so negotiate nothing.
func (x *exchange) mayNeedEditing() bool {
	return x.negotiated || x.call.ListsTools() || x.call.PollsTask() || x.call.Listens()
}

func (x *exchange) signMessage(status int, message []byte) ([]byte, error) {
	onCheckout, err := x.isOnCheckout(message)
	if err != nil {
		return nil, err
	}
	if !onCheckout && !x.negotiated {
		return nil, nil
	}
	return finder{onCheckout: onCheckout, status: status, visit: x.sign}.replace(message)
}

// isOnCheckout reports whether a message answers an operation on a checkout under AP2,
// at once or through a task. It marks a new task, so that every replica can tell later.
func (x *exchange) isOnCheckout(message []byte) (bool, error) {
	task, err := x.call.TaskIn(message)
	switch {
	case err != nil:
		return false, err
	case task.IsNew && x.negotiated:
		return true, x.mark(signedTask, task.ID)
	case task.HasResult:
		return x.isMarked(signedTask, task.ID)
	}
	return x.mustSign() && !task.IsNotification, nil
}

func (x *exchange) sign(data, structured []byte) ([]byte, error) {
	if structured != nil {
		return structured, nil
	}
	signed, err := SignCheckout(x.r.Context(), x.cfg.Key(), data)
	if err != nil {
		return nil, err
	}
	c, _ := jsonobj.Split(signed)
	if isFinished(c) {
		return signed, nil // its outcome need not wait on the store
	}
	return signed, x.mark(signedCheckout, c.Text("id"))
}

// notSigned words a failure that came after the handler ran. With Retry-After, it
// would tell the caller that nothing was done.
func (x *exchange) notSigned(err error) http.Handler {
	cause := failureOf(err)
	message := "the request ran, but its checkout could not be signed (" + cause.Message +
		"); retry with the same idempotency key"
	failure := signature.NewError(signature.CodeUnavailable, message, cause.Err)
	failure.RetryAfter = 0
	x.cfg.OnRefusal(x.r, failure)
	return failure
}
