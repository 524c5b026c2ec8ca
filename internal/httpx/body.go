// Package httpx is the HTTP plumbing that the other packages share: bodies read
// within a limit, responses held back, and hosts in the form that is signed.
package httpx

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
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

// A buffer is a body that is wholly in memory.
type buffer struct {
	bytes.Reader
	data []byte
}

func (*buffer) Close() error { return nil }

func (b *buffer) isUnread() bool { return b.Len() == len(b.data) }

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

// ReadOutgoing is ReadBody for a RoundTripper, which must close the body on an error.
func ReadOutgoing(r *http.Request) ([]byte, error) {
	data, err := ReadBody(&r.Body, r.ContentLength, Unlimited)
	if err != nil {
		Close(r.Body)
		return nil, fmt.Errorf("the request was not sent: reading the request's body: %w", err)
	}
	return data, nil
}

// ReadBody is the function of that name, and charges what arrives to a.
func (a *Account) ReadBody(rc *io.ReadCloser, declared, limit int64) ([]byte, error) {
	source := *rc
	if source == nil || source == http.NoBody {
		return nil, nil
	}
	limit = min(limit, Unlimited)
	if b, ok := source.(*buffer); ok && b.isUnread() && int64(b.Len()) <= limit {
		return b.data, nil
	}
	if declared > limit {
		return nil, ErrTooLarge
	}
	if !a.Fits(max(declared, 0)) {
		*rc = &partial{Reader: failing{err: ErrOverBudget}, source: source}
		return nil, ErrOverBudget
	}
	data, err := readAll(a.meter(source, limit), declared)
	if errors.Is(err, ErrOverBudget) {
		*rc = &partial{Reader: failing{err: err}, source: source}
		return nil, err
	}
	if err != nil {
		*rc = &partial{Reader: io.MultiReader(bytes.NewReader(data), failing{err: err}), source: source}
		if _, capped := errors.AsType[*http.MaxBytesError](err); capped {
			return nil, ErrTooLarge
		}
		return nil, err
	}
	if int64(len(data)) > limit {
		*rc = &partial{Reader: io.MultiReader(bytes.NewReader(data), source), source: source}
		return nil, ErrTooLarge
	}
	_ = source.Close() // read to its end, so there is nothing left to fail
	*rc = NewBody(data)
	return data, nil
}

// HoldBody is ReadBody for a request's own account. It also charges a body that an earlier
// step has buffered and given back.
func (a *Account) HoldBody(r *http.Request, limit int64) ([]byte, error) {
	_, wasBuffered := r.Body.(*buffer)
	data, err := a.ReadBody(&r.Body, r.ContentLength, limit)
	if wasBuffered {
		a.Charge(int64(len(data)))
	}
	return data, err
}

// readAll believes a declared length only up to the size of a connection's own buffer.
func readAll(r io.Reader, declared int64) ([]byte, error) {
	if declared <= 0 || declared > 4<<10 {
		return io.ReadAll(r)
	}
	b := bytes.NewBuffer(make([]byte, 0, declared+bytes.MinRead))
	_, err := b.ReadFrom(r)
	return b.Bytes(), err
}

// A partial is a body of which only the start is in memory.
type partial struct {
	io.Reader
	source io.ReadCloser
}

func (p *partial) Close() error { return p.source.Close() }

// SetBody makes data the body of an outgoing request.
func SetBody(r *http.Request, data []byte) {
	r.ContentLength = int64(len(data))
	r.Body = http.NoBody
	r.GetBody = nil
	if len(data) > 0 {
		r.Body = NewBody(data)
		r.GetBody = func() (io.ReadCloser, error) { return NewBody(data), nil }
	}
}

// A metered reader charges what it reads to an account.
type metered struct {
	source  io.LimitedReader
	account *Account
	spent   bool // bytes were dropped for lack of room
}

// meter reads one byte past limit, which shows that a body is too large.
func (a *Account) meter(source io.Reader, limit int64) *metered {
	return &metered{source: io.LimitedReader{R: source, N: min(limit, Unlimited) + 1}, account: a}
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	if n > 0 && !m.spent {
		m.spent = !m.account.Take(int64(n))
	}
	if m.spent {
		return 0, ErrOverBudget
	}
	return n, err
}

// Preserve returns a function that puts r's body back unread, whatever a user's hook
// has done with it meanwhile.
func Preserve(r *http.Request) (restore func()) {
	takeBack := (*Account)(nil).Lend(r, Unlimited)
	return func() { _ = takeBack() } // there is no limit to pass
}

// Lend is Preserve with a limit on what the hook reads of a body that is not buffered.
// Those bytes have to be kept, so they are charged to a. The errors are ReadBody's.
func (a *Account) Lend(r *http.Request, limit int64) (takeBack func() error) {
	source := r.Body
	if b, buffered := source.(*buffer); buffered || source == nil || source == http.NoBody {
		return func() error {
			r.Body = source
			if buffered {
				b.Reset(b.data)
			}
			return nil
		}
	}
	var seen bytes.Buffer
	m := a.meter(source, limit)
	r.Body = io.NopCloser(io.TeeReader(m, &seen))
	return func() error {
		if m.spent {
			r.Body = &partial{Reader: failing{err: ErrOverBudget}, source: source}
			return ErrOverBudget
		}
		r.Body = source
		if seen.Len() > 0 {
			r.Body = &partial{Reader: io.MultiReader(&seen, source), source: source}
		}
		if m.source.N == 0 {
			return ErrTooLarge
		}
		return nil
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

// IsEnd reports the orderly end of a body. A failure may wrap io.EOF, and is not that.
func IsEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // see above
}

// Explain words an error from ReadBody for the sender, with the code to refuse it under.
func Explain(err error, limit int64) (code, message string) {
	if errors.Is(err, ErrTooLarge) {
		return "body_too_large", fmt.Sprintf("the body is larger than is accepted (%d bytes at most)", limit)
	}
	if errors.Is(err, ErrOverBudget) {
		return "unavailable", "too many bodies are being held in memory, so nothing was run; try again shortly"
	}
	return "invalid_request", "the body could not be read to its end"
}

// Decoded returns a body without its Content-Encoding. Its error completes a sentence about
// a compressed body.
func Decoded(h http.Header, data []byte, limit int64) ([]byte, error) {
	encoding := ContentEncoding(h)
	if encoding == "" || len(data) == 0 {
		return data, nil
	}
	if encoding == "gzip" {
		if plain, err := Gunzip(data, limit); err == nil {
			return plain, nil
		}
	}
	return nil, fmt.Errorf("is not gzip that unpacks to %d bytes at most", limit)
}

// Gunzip unpacks a body that has at most limit bytes once it is unpacked.
func Gunzip(data []byte, limit int64) ([]byte, error) {
	unpacker, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var source io.ReadCloser = unpacker
	return ReadBody(&source, 0, limit)
}
