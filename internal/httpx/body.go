// Package httpx is the HTTP plumbing that the other packages share: bodies read
// within a limit, responses held back, and hosts in the form that is signed.
package httpx

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
)

// BodyLimit is the largest body that is buffered unless the user says otherwise.
const BodyLimit = 4 << 20

// ProfileLimit is the same for a profile.
const ProfileLimit = 256 << 10

// StoredLimit is the same for a response that is stored under its key.
const StoredLimit = 1 << 20

// Unlimited is the limit for bodies that the caller made.
const Unlimited = math.MaxInt64 - 1

// ErrTooLarge reports a body past the limit.
var ErrTooLarge = errors.New("body too large")

type buffer struct {
	bytes.Reader
	data []byte
}

func (*buffer) Close() error { return nil }

// NewBody returns a body over data that ReadBody recognises, so that stacked
// middleware shares one copy.
func NewBody(data []byte) io.ReadCloser {
	b := &buffer{data: data}
	b.Reset(data)
	return b
}

// ReadBody returns the whole of *rc and replaces it with a body that yields the
// same bytes. After an error it yields the bytes and then the rest, or the error;
// only ErrOverBudget drops them. declared is the announced length, if positive.
func ReadBody(rc *io.ReadCloser, declared, limit int64) ([]byte, error) {
	return (*Account)(nil).ReadBody(rc, declared, limit)
}

// ReadBody is the function of that name, and charges what arrives to a.
func (a *Account) ReadBody(rc *io.ReadCloser, declared, limit int64) ([]byte, error) {
	source := *rc
	if source == nil || source == http.NoBody {
		return nil, nil
	}
	limit = min(limit, Unlimited)
	if b, ok := source.(*buffer); ok && b.Len() == len(b.data) && int64(b.Len()) <= limit {
		return b.data, nil
	}
	if declared > limit {
		return nil, ErrTooLarge
	}
	var data []byte
	err := ErrOverBudget
	if a.Fits(max(declared, 0)) {
		data, err = io.ReadAll(&metered{io.LimitedReader{R: source, N: limit + 1}, a})
	}
	var rest io.Reader = failing{err}
	switch {
	case errors.Is(err, ErrOverBudget):
		data = nil
	case err != nil:
	case int64(len(data)) > limit:
		rest, err = source, ErrTooLarge
	default:
		_ = source.Close() // read to its end, so there is nothing left to fail
		*rc = NewBody(data)
		return data, nil
	}
	*rc = &partial{io.MultiReader(bytes.NewReader(data), rest), source}
	if _, capped := errors.AsType[*http.MaxBytesError](err); capped {
		err = ErrTooLarge
	}
	return nil, err
}

// A partial is a body that could not be read to its end.
type partial struct {
	io.Reader
	source io.ReadCloser
}

func (p *partial) Close() error { return p.source.Close() }

// SetBody makes data the body of an outgoing request.
func SetBody(r *http.Request, data []byte) {
	r.ContentLength = int64(len(data))
	if len(data) == 0 {
		r.Body, r.GetBody = http.NoBody, nil
		return
	}
	r.Body, r.GetBody = NewBody(data), func() (io.ReadCloser, error) { return NewBody(data), nil }
}

type metered struct {
	source  io.LimitedReader
	account *Account
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	if n > 0 && !m.account.Fits(int64(n)) {
		return 0, ErrOverBudget
	}
	m.account.Charge(int64(n))
	return n, err
}

// Preserve returns a function that puts r's buffered body back unread, whatever a
// user's hook has done with it meanwhile.
func Preserve(r *http.Request) (restore func()) {
	b, ok := r.Body.(*buffer)
	if !ok {
		return func() {}
	}
	return func() {
		b.Reset(b.data)
		r.Body = b
	}
}

// Reread returns the whole of a body that ReadBody has buffered, however much of
// it was read since, and of any other body the next limit bytes.
func Reread(body io.Reader, limit int64) io.Reader {
	if b, ok := body.(*buffer); ok {
		return bytes.NewReader(b.data)
	}
	return io.LimitReader(body, limit)
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// Close closes a body that may be nil, as a RoundTripper must on every path.
func Close(rc io.Closer) {
	if rc != nil {
		_ = rc.Close()
	}
}

// BodyRefusal words an error from ReadBody for the sender. newError is
// signature.NewError, which this package cannot import.
func BodyRefusal[C ~string, E error](newError func(C, string, error) E, err error, limit int64) E {
	if errors.Is(err, ErrTooLarge) {
		return newError("body_too_large", "the body is larger than is accepted ("+strconv.FormatInt(limit, 10)+" bytes at most)", nil)
	}
	if errors.Is(err, ErrOverBudget) {
		return newError("unavailable", "too many bodies are being held in memory, so nothing was run; try again shortly", err)
	}
	return newError("invalid_request", "the body could not be read to its end", err)
}
