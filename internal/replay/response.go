package replay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/wire"
)

// The stored form is a version byte, then as unsigned varints the status and the
// number of header lines, then each line's name and value after its length, then
// the body. Status 0 marks a request that ran but whose response was not kept.
const responseFormat = 1

var notKept = encode(new(wire.Reply))

var errDamaged = errors.New("the stored response is damaged")

func encode(r *wire.Reply) []byte {
	lines := 0
	for _, values := range r.Header {
		lines += len(values)
	}
	out := make([]byte, 0, 16+64*lines+len(r.Body))
	out = append(out, responseFormat)
	out = binary.AppendUvarint(out, uint64(max(r.Status, 0)))
	out = binary.AppendUvarint(out, uint64(lines))
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			out = appendText(out, name)
			out = appendText(out, value)
		}
	}
	return append(out, r.Body...)
}

func appendText(out []byte, text string) []byte {
	out = binary.AppendUvarint(out, uint64(len(text)))
	return append(out, text...)
}

func decode(data []byte) (*wire.Reply, error) {
	if len(data) == 0 {
		return nil, errDamaged
	}
	if data[0] != responseFormat {
		return nil, fmt.Errorf("the stored response has format %d, which a later release wrote", data[0])
	}
	d := decoder{rest: data[1:]}
	status := d.number(999)
	lines := d.number(len(d.rest))
	header := http.Header{}
	for range lines {
		name := d.text()
		value := d.text()
		if d.damaged {
			break
		}
		header[name] = append(header[name], value)
	}
	isInterim := status != 0 && status < http.StatusOK
	if d.damaged || isInterim {
		return nil, errDamaged
	}
	return &wire.Reply{Status: status, Header: header, Body: d.rest}, nil
}

// A decoder reads the parts of a stored response. Its results mean nothing once damaged is set.
type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) number(limit int) int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(max(limit, 0)) {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n) //nolint:gosec // at most limit
}

func (d *decoder) text() string {
	length := d.number(len(d.rest))
	if length > len(d.rest) {
		d.damaged = true
		return ""
	}
	text := string(d.rest[:length])
	d.rest = d.rest[length:]
	return text
}

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// isCredential reports a field that must not be replayed, since whoever captured a
// request can ask for its stored response.
func isCredential(name string, _ []string) bool {
	switch http.CanonicalHeaderKey(name) {
	case "Set-Cookie", "Set-Cookie2", "Authorization", "Authentication-Info",
		"Proxy-Authentication-Info", "Mcp-Session-Id":
		return true
	}
	return false
}

// endToEnd returns the fields that the handler set. Those of outer middleware,
// such as a request ID, belong to one exchange and are set again on a replay.
func endToEnd(sent, outer http.Header) http.Header {
	kept := sent.Clone()
	maps.DeleteFunc(kept, func(name string, values []string) bool {
		isOuter := slices.Equal(values, outer[name])
		isForThisHop := slices.Contains(hopByHop, name) || strings.HasPrefix(name, http.TrailerPrefix)
		return isOuter || isForThisHop || isCredential(name, values)
	})
	for _, line := range sent["Connection"] {
		for name := range strings.SplitSeq(line, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	return kept
}
