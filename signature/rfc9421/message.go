// Package rfc9421 implements the message formats of RFC 9421, HTTP Message
// Signatures. It builds the signature base, which is the text that gets signed, and
// reads and writes the Signature-Input and Signature headers. It does no cryptography
// and knows nothing of UCP, for which you should use package signature.
//
// To sign, describe the signature with [NewInput], sign what [Message.Base]
// returns, and [Attach] the result. To verify, [Parse] the headers and check each
// signature's value against its base. The caller decides which components, keys and
// times are acceptable. Section numbers in this package are those of the RFC.
package rfc9421

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/memo"
)

// A Message is the part of a request or response that can be signed. Get one
// from [FromRequest] or [FromResponse], and correct what a proxy changed.
type Message struct {
	// For a request.
	Method    string
	Scheme    string
	Authority string // host[:port]; "@authority" normalizes it
	Target    string // the request target as on the wire

	// For a response.
	Status  int
	Request *Message // the request that it answers, for ;req

	Header, Trailer http.Header

	// FieldTypes gives the structured type of fields, by lower-case name, which
	// ;sf needs. Those of RFC 9421 and RFC 9530, and Content-Type, are known.
	FieldTypes map[string]FieldType

	// What net/http keeps outside the header map.
	contentLength    int64
	transferEncoding []string
}

// A FieldType is the top-level type of a structured field (RFC 8941).
type FieldType int

// The structured field types.
const (
	Item FieldType = iota + 1
	List
	Dictionary
)

// FromRequest returns r as a server received it, or as a client will send it.
//
// The sender of a request chooses its Host. To refuse requests that were signed for
// another server, a verifier must set Scheme and Authority to its own.
func FromRequest(r *http.Request) Message {
	m := Message{
		Method: cmp.Or(r.Method, http.MethodGet), Scheme: "http", Authority: r.Host, Target: r.RequestURI,
		Header: r.Header, Trailer: r.Trailer, contentLength: r.ContentLength, transferEncoding: r.TransferEncoding,
	}
	if r.TLS != nil {
		m.Scheme = "https"
	}
	if r.URL != nil {
		m.Scheme = cmp.Or(r.URL.Scheme, m.Scheme)
		if r.RequestURI == "" {
			m.Authority = httpx.WireHost(cmp.Or(r.Host, r.URL.Host))
			m.Target = r.URL.RequestURI() // EscapedPath alone is not what is sent
			if r.Method == http.MethodConnect && r.URL.Path == "" {
				m.Target = cmp.Or(r.URL.Opaque, m.Authority)
			}
		}
	}
	return m
}

// FromResponse returns resp as a Message, with resp.Request if that is set. The values
// of trailers are known only once the body has been read.
func FromResponse(resp *http.Response) Message {
	m := Message{
		Status: resp.StatusCode, Header: resp.Header, Trailer: resp.Trailer,
		contentLength: resp.ContentLength, transferEncoding: resp.TransferEncoding,
	}
	if resp.Request != nil {
		request := FromRequest(resp.Request)
		m.Request = &request
	}
	return m
}

// PathAndQuery splits Target, in any of its forms, without decoding. The path is
// "/" if empty. The query keeps its "?", and is empty if there is none.
func (m *Message) PathAndQuery() (path, query string) {
	path = m.Target
	if i := strings.IndexByte(path, '?'); i >= 0 {
		path, query = path[:i], path[i:]
	}
	if strings.HasPrefix(path, "/") {
		return path, query
	}
	// Split as net/url does, so that the path signed is the path routed.
	switch _, rest, _ := strings.Cut(path, ":"); {
	case strings.HasPrefix(rest, "//"):
		_, rest, _ = strings.Cut(rest[2:], "/")
		path = "/" + rest
	case strings.HasPrefix(rest, "/"):
		path = rest
	case m.pathless():
		path = "/"
	}
	return path, query
}

// pathless reports the target forms that have no path (RFC 9112 section 3.3).
func (m *Message) pathless() bool {
	return m.Target == "" || m.Target == "*" && m.Method == http.MethodOptions ||
		m.Method == http.MethodConnect && !strings.Contains(m.Target, "/")
}

// headerKey remembers its results because the same few fields are covered in every message.
var headerKey = memo.Func(func(name string) (string, error) { return http.CanonicalHeaderKey(name), nil })

// lines returns a header field, also when net/http has moved it out of the map.
func (m *Message) lines(name string) []string {
	key, _ := headerKey(name)
	if lines := m.Header[key]; len(lines) > 0 {
		return lines
	}
	switch {
	case name == "host" && m.Authority != "":
		return []string{m.Authority}
	case name == "content-length" && m.contentLength > 0:
		return []string{strconv.FormatInt(m.contentLength, 10)}
	case name == "transfer-encoding":
		return m.transferEncoding
	case name == "trailer":
		return slices.Sorted(maps.Keys(m.Trailer))
	}
	return nil
}
