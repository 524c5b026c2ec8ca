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
// same bytes. After an error it yields the bytes and then the rest, or the
// error. declared is the announced length, if positive.
func ReadBody(rc *io.ReadCloser, declared, limit int64) ([]byte, error) {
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
	data, err := io.ReadAll(io.LimitReader(source, limit+1))
	if err == nil && int64(len(data)) <= limit {
		_ = source.Close() // read to its end, so there is nothing left to fail
		*rc = NewBody(data)
		return data, nil
	}
	var rest io.Reader = source
	if err != nil {
		rest = failing{err}
	}
	*rc = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(data), rest), source}
	if _, capped := errors.AsType[*http.MaxBytesError](err); capped || err == nil {
		err = ErrTooLarge
	}
	return nil, err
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
	return newError("invalid_request", "the body could not be read to its end", err)
}
