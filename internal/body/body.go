// Package body reads HTTP bodies within a limit and puts them back.
package body

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
)

// DefaultLimit is the largest body that is buffered unless the user says otherwise.
const DefaultLimit = 4 << 20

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

// New returns a body over data that Read recognises, so that stacked
// middleware shares one copy.
func New(data []byte) io.ReadCloser {
	b := &buffer{data: data}
	b.Reset(data)
	return b
}

// Read returns the whole of *rc and replaces it with a body that yields the
// same bytes. After an error it yields the bytes and then the rest, or the
// error. declared is the announced length, if positive.
func Read(rc *io.ReadCloser, declared, limit int64) ([]byte, error) {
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
	data, err := readAll(io.LimitReader(source, limit+1), declared)
	if err == nil && int64(len(data)) <= limit {
		_ = source.Close() // read to its end, so there is nothing left to fail
		*rc = New(data)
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

// readAll believes a large declared length only once a quarter has arrived.
func readAll(r io.Reader, declared int64) ([]byte, error) {
	const small = 4 << 10
	if declared <= 0 {
		return io.ReadAll(r)
	}
	var start []byte
	if declared > small {
		var err error
		if start, err = io.ReadAll(io.LimitReader(r, declared/4)); err != nil || int64(len(start)) < declared/4 {
			return start, err
		}
	}
	data := append(make([]byte, 0, declared+1), start...) // the spare byte shows a longer body
	for len(data) < cap(data) {
		n, err := r.Read(data[len(data):cap(data)])
		if data = data[:len(data)+n]; err == io.EOF {
			return data, nil
		} else if err != nil {
			return data, err
		}
	}
	rest, err := io.ReadAll(r)
	return append(data, rest...), err
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// Close closes a body that may be nil, as a RoundTripper must on every path.
func Close(rc io.Closer) {
	if rc != nil {
		_ = rc.Close()
	}
}

// Explain words an error from Read for the sender.
func Explain(err error, limit int64) string {
	if errors.Is(err, ErrTooLarge) {
		return "the body is larger than is accepted (" + strconv.FormatInt(limit, 10) + " bytes at most)"
	}
	return "the body could not be read to its end"
}
