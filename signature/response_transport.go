package signature

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ucpsig/ucpsig/internal/ctxkey"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// WithSignatureRequired refuses unsigned responses to requests made with the returned
// context, even where they are otherwise allowed.
func WithSignatureRequired(ctx context.Context) context.Context {
	return context.WithValue(ctx, ctxkey.SignatureRequired, true)
}

// A ResponseError reports a response that arrived but failed verification. The
// request may have run: retry it with the same Idempotency-Key, never a new one.
type ResponseError struct {
	// Status, Header and Body are what the response said. They are not verified.
	Status int
	Header http.Header
	Body   []byte // the first 4 KiB of a JSON error, such as a refusal of our own signature

	Err *Error
}

// Error says that the request may have run, and why the response was refused.
func (e *ResponseError) Error() string {
	return fmt.Sprintf("the request may have run, but its response (status %d) failed verification: %v",
		e.Status, e.Err)
}

// Unwrap returns Err.
func (e *ResponseError) Unwrap() error { return e.Err }

// Transport returns a RoundTripper that sends through base and verifies each response.
// [IdentityFrom] finds the signer in resp.Request.Context(). A nil base means
// http.DefaultTransport.
//
// The business's profile is looked up first, and if that fails the request is not sent.
// A response that fails verification gives a [*ResponseError]. A gzip body verifies
// whether it was compressed before it was signed or, as by a proxy, afterwards. It is
// returned decompressed, unless it was signed compressed and the request set Range or
// asked for an encoding itself.
func (rv *ResponseVerifier) Transport(base http.RoundTripper) http.RoundTripper {
	return httpx.Transport(base, rv.roundTrip)
}

func (rv *ResponseVerifier) roundTrip(base http.RoundTripper, r *http.Request) (*http.Response, error) {
	if _, err := rv.checks.resolve(r.Context(), rv.cfg.Business, ""); err != nil {
		httpx.Close(r.Body)
		return nil, httpx.NotSent{Err: fmt.Errorf("the request was not sent: %w", err)}
	}
	wantsPlain := wantsPlainBody(r)
	if wantsPlain && r.Header.Get("Accept-Encoding") == "" {
		// Asking for gzip ourselves stops net/http from unpacking what the digest covers.
		r.Header.Set("Accept-Encoding", "gzip")
	}
	resp, err := base.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	// A bound response is checked against the request as it was signed. If r is not signed
	// yet, that is the copy which a Signer below has left in resp.Request.
	isSigned := len(r.Header[headerSignature]) > 0
	if resp.Request == nil || isSigned {
		resp.Request = r
	}
	id, failure := rv.verifyAndUnpack(r.Context(), resp, wantsPlain)
	if failure != nil {
		isExcused := errors.Is(failure, httpx.ErrUnsigned) && rv.allowsUnsigned(r.Context())
		if !isExcused {
			return nil, discard(resp, failure)
		}
	}
	resp.Request = resp.Request.WithContext(WithIdentity(r.Context(), id))
	return resp, nil
}

func (rv *ResponseVerifier) allowsUnsigned(ctx context.Context) bool {
	return rv.cfg.AllowUnsigned && ctx.Value(ctxkey.SignatureRequired) == nil
}

// wantsPlainBody reports whether the sender of r expects a whole body that is not compressed.
func wantsPlainBody(r *http.Request) bool {
	accepted := r.Header.Get("Accept-Encoding")
	asksForEncoding := accepted != "" && accepted != "identity"
	asksForWhole := r.Header.Get("Range") == "" && r.Method != http.MethodHead
	return asksForWhole && !asksForEncoding
}

// verifyAndUnpack verifies resp. It unpacks a gzip body if wantsPlain is set, or if the digest
// does not fit the packed bytes.
func (rv *ResponseVerifier) verifyAndUnpack(ctx context.Context, resp *http.Response, wantsPlain bool) (Identity, *Error) {
	trace := rv.Trace(ctx, resp)
	if !strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		return trace.Identity, trace.Err
	}
	onlyDigestFailed := trace.Step == StepDigest && trace.Err.Code == CodeDigestMismatch
	if !onlyDigestFailed {
		if wantsPlain {
			rv.unpack(resp)
			resp.Uncompressed = true
		}
		return trace.Identity, trace.Err
	}

	// A proxy may have compressed the body after it was signed.
	rv.unpack(resp)
	unpacked := rv.Trace(ctx, resp)
	resp.Uncompressed = true // only now, because Trace refuses such a response
	if unpacked.Err != nil {
		return Identity{}, trace.Err
	}
	return unpacked.Identity, nil
}

func (rv *ResponseVerifier) unpack(resp *http.Response) {
	resp.Body = &gunzip{ReadCloser: resp.Body}
	if !httpx.IsEventStream(resp.Header) {
		resp.Body = http.MaxBytesReader(nil, resp.Body, rv.checks.cfg.Limits.MaxBodyBytes)
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
}

// A gunzip unpacks a body. It reads the gzip header only on the first Read, because a stream
// may have sent nothing yet.
type gunzip struct {
	io.ReadCloser
	reader *gzip.Reader
	err    error
}

func (g *gunzip) Read(p []byte) (int, error) {
	if g.reader == nil && g.err == nil {
		g.reader, g.err = gzip.NewReader(g.ReadCloser)
	}
	if g.err != nil {
		return 0, g.err
	}
	return g.reader.Read(p)
}

// discard closes a response that failed verification, and keeps what may help to explain why.
func discard(resp *http.Response, failure *Error) *ResponseError {
	defer httpx.Close(resp.Body)
	e := &ResponseError{Status: resp.StatusCode, Header: resp.Header, Err: failure}
	isJSONError := resp.StatusCode >= http.StatusBadRequest && httpx.IsJSON(resp.Header)
	if isJSONError && resp.Body != nil {
		e.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // whatever arrives may help
	}
	return e
}
