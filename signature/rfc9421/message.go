package rfc9421

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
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

	Header  http.Header
	Trailer http.Header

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
		Method:           cmp.Or(r.Method, http.MethodGet),
		Scheme:           "http",
		Authority:        r.Host,
		Target:           r.RequestURI,
		Header:           r.Header,
		Trailer:          r.Trailer,
		contentLength:    r.ContentLength,
		transferEncoding: r.TransferEncoding,
	}
	if r.TLS != nil {
		m.Scheme = "https"
	}
	if r.URL == nil {
		return m
	}
	m.Scheme = cmp.Or(r.URL.Scheme, m.Scheme)
	if r.RequestURI != "" {
		return m
	}
	// Only a server sets RequestURI, so this request is about to be sent.
	m.Authority = httpx.WireHost(cmp.Or(r.Host, r.URL.Host))
	m.Target = r.URL.RequestURI() // EscapedPath alone is not what is sent
	if r.Method == http.MethodConnect && r.URL.Path == "" {
		m.Target = cmp.Or(r.URL.Opaque, m.Authority)
	}
	return m
}

// FromResponse returns resp as a Message, with resp.Request if that is set. The values
// of trailers are known only once the body has been read.
func FromResponse(resp *http.Response) Message {
	m := Message{
		Status:           resp.StatusCode,
		Header:           resp.Header,
		Trailer:          resp.Trailer,
		contentLength:    resp.ContentLength,
		transferEncoding: resp.TransferEncoding,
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
	_, afterScheme, _ := strings.Cut(path, ":")
	switch {
	case strings.HasPrefix(afterScheme, "//"):
		_, afterHost, _ := strings.Cut(afterScheme[2:], "/")
		path = "/" + afterHost
	case strings.HasPrefix(afterScheme, "/"):
		path = afterScheme
	case m.hasNoPath():
		path = "/"
	}
	return path, query
}

// hasNoPath reports whether Target is in a form that has no path (RFC 9112 section 3.3).
func (m *Message) hasNoPath() bool {
	isAsteriskForm := m.Method == http.MethodOptions && m.Target == "*"
	isAuthorityForm := m.Method == http.MethodConnect && !strings.Contains(m.Target, "/")
	return m.Target == "" || isAsteriskForm || isAuthorityForm
}

// headerLines returns a header field, even one that net/http has moved out of the map.
func (m *Message) headerLines(name string) []string {
	if lines := m.Header.Values(name); len(lines) > 0 {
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
