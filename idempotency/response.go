package idempotency

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A Response is a handler's answer as it is stored and replayed.
type Response struct {
	Status int
	Header http.Header // the end-to-end fields that the handler set
	Body   []byte
}

// The stored form is a version byte, then as unsigned varints the status and the
// number of header lines, then each line's name and value after its length, then
// the body. Status 0 marks a request that ran but whose response was not kept.
const responseFormat = 1

var notKept = new(Response).encode()

var errDamaged = errors.New("the stored response is damaged")

func (r *Response) encode() []byte {
	lines := 0
	for _, values := range r.Header {
		lines += len(values)
	}
	out := append(make([]byte, 0, 16+64*lines+len(r.Body)), responseFormat)
	out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(max(r.Status, 0))), uint64(lines))
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			out = append(binary.AppendUvarint(out, uint64(len(name))), name...)
			out = append(binary.AppendUvarint(out, uint64(len(value))), value...)
		}
	}
	return append(out, r.Body...)
}

func decodeResponse(data []byte) (*Response, error) {
	if len(data) == 0 {
		return nil, errDamaged
	}
	if data[0] != responseFormat {
		return nil, fmt.Errorf("the stored response has format %d, which a later release wrote", data[0])
	}
	rest, ok := data[1:], true
	number := func(limit int) int {
		n, size := binary.Uvarint(rest)
		if ok = ok && size > 0 && n <= uint64(max(limit, 0)); !ok {
			return 0
		}
		rest = rest[size:]
		return int(n) //nolint:gosec // at most limit
	}
	text := func() string {
		n := number(len(rest))
		if ok = ok && n <= len(rest); !ok {
			return ""
		}
		s := string(rest[:n])
		rest = rest[n:]
		return s
	}
	r := &Response{Status: number(999), Header: http.Header{}}
	for lines := number(len(rest)); lines > 0 && ok; lines-- {
		name := text()
		r.Header[name] = append(r.Header[name], text())
	}
	if !ok || r.Status != 0 && r.Status < 200 {
		return nil, errDamaged
	}
	r.Body = rest
	return r, nil
}

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// isCredential reports a field that must not be replayed, since whoever captured a
// request can ask for its stored response.
func isCredential(name string, _ []string) bool {
	switch http.CanonicalHeaderKey(name) {
	case "Set-Cookie", "Set-Cookie2", "Authorization", "Authentication-Info", "Proxy-Authentication-Info", "Mcp-Session-Id":
		return true
	}
	return false
}

// endToEnd returns the fields that the handler set. Those of outer middleware,
// such as a request ID, belong to one exchange and are set again on a replay.
func endToEnd(sent, outer http.Header) http.Header {
	kept := sent.Clone()
	maps.DeleteFunc(kept, func(name string, values []string) bool {
		return isCredential(name, values) || slices.Equal(values, outer[name]) || slices.Contains(hopByHop, name) || strings.HasPrefix(name, http.TrailerPrefix)
	})
	for _, line := range sent["Connection"] {
		for name := range strings.SplitSeq(line, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	return kept
}
