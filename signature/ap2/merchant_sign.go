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
	if failure == nil && x.negotiated && x.call.OnCheckout() && !usable(x.cfg.Key().Public()) {
		failure = cannotSign(CodeAuthorizationMissing, "the request was not run, because "+errKeyType.Error(), nil)
	}
	editor := wire.Editor{Edit: x.signMessage, Limit: x.cfg.MaxBodyBytes}
	switch {
	case failure != nil && x.negotiated:
		x.refuseUnrun(failure)
		return
	case failure != nil:
		next.ServeHTTP(x.w, x.r)
		return
	case x.call.ListsTools():
		editor.Edit = declareAP2
	case x.negotiated:
		editor.Strict = x.call.OnCheckout()
	case !x.call.PollsTask() && !x.call.Listens(): // those need name no profile, so nothing was negotiated
		next.ServeHTTP(x.w, x.r)
		return
	}
	editor.Serve(x.w, x.r, next, x.binding, x.account, x.notSigned)
}

func (x *exchange) signMessage(status int, message []byte) ([]byte, error) {
	onCheckout := x.negotiated && x.call.OnCheckout()
	task, hasResult := x.call.TaskIn(message)
	var err error
	switch {
	case task != "" && onCheckout && !x.call.Listens():
		err = x.mark(signedTask, task)
	case task != "" && hasResult && !onCheckout:
		onCheckout, err = x.isMarked(signedTask, task)
	}
	if err != nil || !x.negotiated && !onCheckout {
		return nil, err
	}
	return finder{onCheckout: onCheckout, status: status, visit: x.sign}.replace(message)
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

// declareAP2 makes room for the signature in the output schemas of a list of tools. A
// schema that an SDK infers from a type forbids other members, and clients enforce it.
func declareAP2(_ int, message []byte) ([]byte, error) {
	return wire.EditOutputSchemas(message, allowAP2), nil
}

// allowAP2 returns the schema of a checkout, or of an object with the member "checkout",
// with the member "ap2" declared. It returns nil for a schema that needs no change.
func allowAP2(schema []byte, isCheckout bool) []byte {
	object, _ := jsonobj.Split(schema)
	properties, _ := jsonobj.Split(object.At("properties"))
	if inner := properties.At("checkout"); inner != nil {
		edited := allowAP2(inner, true)
		if edited == nil {
			return nil
		}
		return object.With("properties", properties.With("checkout", edited).Bytes()).Bytes()
	}
	isCheckout = isCheckout || properties.At("totals") != nil && properties.At("status") != nil
	if object == nil || !isCheckout || properties.At("ap2") != nil {
		return nil
	}
	return object.With("properties", properties.With("ap2", []byte(`{"type":"object"}`)).Bytes()).Bytes()
}
