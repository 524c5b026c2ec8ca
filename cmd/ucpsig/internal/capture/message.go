package capture

// A signature covers a body's exact bytes, so no reader may tidy a body until it verifies.
// Where a format leaves open which bytes were sent, its reader lists the possible readings,
// and the one that fits the sender's Content-Digest is taken. If none fits, the reader says
// why in Doubt or Lost. A body that is lost must never be taken for an empty one.

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
)

// A Message is a request or a response. It is not net/http's type, because that package's
// readers refuse much of what people save, such as "HTTP/2" or a body with no length.
type Message struct {
	Method  string // of a request
	Target  string // of a request
	Status  int    // of a response, and 0 for a request
	Header  http.Header
	Trailer http.Header
	Body    []byte
	Request *Message // the one that a response answers, if the file has it

	Doubt string // why Body may not be the bytes that were sent
	Lost  string // why the file does not hold the body that was sent
	Err   error  // why the message cannot be used at all
}

func (m *Message) isRequest() bool { return m.Status == 0 }

func (m *Message) answers(method string) bool { return m.Request != nil && m.Request.Method == method }

// forbidsBody reports whether m is a response that can have no body, whatever its headers say.
func (m *Message) forbidsBody() bool {
	if m.isRequest() {
		return false
	}
	return !httpx.BodyAllowed(m.Status) || m.answers(http.MethodHead) || m.answers(http.MethodConnect)
}

func (m *Message) hasDigest() bool { return m.Header["Content-Digest"] != nil }

func (m *Message) fitsDigest(body []byte) bool {
	return m.hasDigest() && digest.Check(strings.Join(m.Header["Content-Digest"], ", "), body) == nil
}

// chooseBody returns the reading that fits the digest and true, or else the first and false.
func (m *Message) chooseBody(readings ...[]byte) (body []byte, fits bool) {
	for _, reading := range readings {
		if m.fitsDigest(reading) {
			return reading, true
		}
	}
	return readings[0], false
}

// noteMissingBody records why the file has no body, if the headers show that one was sent.
func (m *Message) noteMissingBody(why string) {
	length := m.Header.Get("Content-Length")
	wasEmpty := length == "0" || m.forbidsBody() || m.fitsDigest(nil)
	isAnnounced := length != "" || m.hasDigest() || m.Header["Transfer-Encoding"] != nil
	if isAnnounced && !wasEmpty {
		m.Lost = why
	}
}

// wasDecompressed reports whether body is text although the headers say that it is compressed.
func (m *Message) wasDecompressed(body []byte) bool {
	coding := m.Header.Get("Content-Encoding")
	wasCompressed := coding != "" && !strings.EqualFold(coding, "identity")
	return wasCompressed && !isBlank(body) && utf8.Valid(body)
}

// setDecompressedBody takes a body that is of use only if it was signed before it was compressed.
func (m *Message) setDecompressedBody(saved []byte) {
	body, fits := m.chooseBody(saved, bytes.TrimRight(saved, "\r\n"))
	m.Body = body
	if m.hasDigest() && !fits {
		m.Lost = fmt.Sprintf("it was sent compressed (%.20q), and the file holds it already decoded; "+
			"save it with curl -i and without --compressed", m.Header.Get("Content-Encoding"))
	}
}

var absoluteURL = regexp.MustCompile(`^(?:(?i:https?)://)?(?:[^/?#]*@)?([^/?#]*)([^#]*)`)

// setURL sets the target and Host as a client would, and keeps the target's
// bytes, which net/url would encode again.
func (m *Message) setURL(url string) {
	parts := absoluteURL.FindStringSubmatch(url)
	m.Target = parts[2]
	if !strings.HasPrefix(m.Target, "/") {
		m.Target = "/" + m.Target
	}
	if host := parts[1]; host != "" && m.Header["Host"] == nil {
		m.Header.Set("Host", httpx.WireHost(host))
	}
}

// refusePlaceholders sets Err if the URL, or a header that may be signed, holds a
// placeholder for a value that the file does not have. what names that kind of placeholder.
func (m *Message) refusePlaceholders(url string, placeholder *regexp.Regexp, what string) {
	signatureInput := strings.Join(m.Header["Signature-Input"], " ")
	where := ""
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		if slices.ContainsFunc(m.Header[name], placeholder.MatchString) && mayBeSigned(name, signatureInput) {
			where = fmt.Sprintf("%.60s header", name)
		}
	}
	if placeholder.MatchString(url) {
		where = "URL"
	}
	if where != "" {
		m.Err = fmt.Errorf("the file does not hold the bytes that were sent: its %s has %s; "+
			"put the value in its place", where, what)
	}
}

func mayBeSigned(header, signatureInput string) bool {
	// An unsigned message may be about to be signed, and a huge list is too slow to search for each header.
	if signatureInput == "" || len(signatureInput) > 8<<10 {
		return true
	}
	if header == "Host" || strings.HasPrefix(header, "Signature") {
		return true
	}
	return strings.Contains(signatureInput, `"`+strings.ToLower(header)+`"`)
}
