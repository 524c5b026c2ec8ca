package signature

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/ucpsig/ucpsig/digest"
	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// SignRequest signs r in place. It reads the whole body into memory, and leaves
// it ready to be sent.
//
// It sets UCP-Agent and Content-Digest. A body without a Content-Type gets
// application/json. A POST, PUT, PATCH or DELETE without an Idempotency-Key gets
// the one from [WithIdempotencyKey], or else a new one. Spaces and non-ASCII bytes
// in the query cannot be signed, so they are percent-encoded.
//
// When a reused connection drops, net/http sends a request again by itself if it has an
// Idempotency-Key. SignRequest prevents that unless the body is empty, so send such a
// request through [Signer.Transport].
//
// Signing a request again replaces our signatures, which have the labels "sig1" and
// "sig1-bot", and keeps any others.
func (s *Signer) SignRequest(r *http.Request) error {
	if r.URL == nil {
		return errors.New("signing the request: it has no URL")
	}
	couldRewind := httpx.CanRewind(r)
	data, err := httpx.ReadBody(&r.Body, r.ContentLength, httpx.Unlimited)
	if err != nil {
		return fmt.Errorf("signing the request: reading its body: %w", err)
	}
	if r.ContentLength > 0 && r.ContentLength != int64(len(data)) {
		return fmt.Errorf("signing the request: ContentLength is %d but the body has %d bytes; was it read already?",
			r.ContentLength, len(data))
	}
	httpx.SetSignedBody(r, data, couldRewind)
	if query := escapeQuery(r.URL.RawQuery); query != r.URL.RawQuery {
		u := *r.URL // the URL may be shared with another request
		u.RawQuery = query
		r.URL = &u
	}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	s.setHeaders(r, data)
	if err := s.addSignatures(r, len(data) > 0); err != nil {
		return fmt.Errorf("signing the request: %w", err)
	}
	return nil
}

func (s *Signer) addSignatures(r *http.Request, hasBody bool) error {
	// Signature-Agent comes first, because UCP's signature must cover it too.
	if s.bot != nil {
		if err := s.bot.setAgent(r.Header); err != nil {
			return err
		}
	}
	outgoing := *r
	if r.URL.Host != "" {
		outgoing.RequestURI = "" // a reverse proxy leaves the incoming one in place
	}
	message := rfc9421.FromRequest(&outgoing)
	components := s.appendComponents(make([]rfc9421.Component, 0, usualComponents), &message, hasBody)
	params := rfc9421.Params{Created: s.cfg.Now()}
	if s.bot.sharesSignature() {
		components[slices.Index(components, componentSignatureAgent)] = s.bot.covered
		params = s.bot.params(params.Created)
	}
	if err := s.sign(r.Context(), &message, components, params); err != nil {
		return err
	}
	if s.bot.hasOwnSignature() {
		return s.bot.sign(r.Context(), &message, params.Created)
	}
	return nil
}

// escapeQuery percent-encodes the spaces and non-ASCII bytes of a query.
func escapeQuery(query string) string {
	var out []byte
	for _, b := range []byte(query) {
		if b == ' ' || b > '~' {
			out = fmt.Appendf(out, "%%%02X", b)
		} else {
			out = append(out, b)
		}
	}
	return string(out)
}

func (s *Signer) setHeaders(r *http.Request, data []byte) {
	h := r.Header
	canonicalize(h, s.optional)
	// A UCP-Agent that already names us is kept, because it may have other members.
	if !namesProfile(h, s.cfg.Profile) {
		h[headerAgent] = []string{s.agent}
	}
	if httpx.Changes(r.Method) {
		httpx.EnsureKey(r)
	}
	if len(data) == 0 {
		delete(h, headerDigest)
		return
	}
	// A correct digest is kept too, because another signature may cover its other members.
	if !hasDigestOf(h, data) {
		h[headerDigest] = []string{digest.Make(data)}
	}
	if h.Get(headerType) == "" {
		h[headerType] = []string{"application/json"}
	}
}

func namesProfile(h http.Header, url string) bool {
	if len(h[headerAgent]) == 0 {
		return false
	}
	named, err := profile.ParseAgent(h)
	return err == nil && named == url
}

func hasDigestOf(h http.Header, data []byte) bool {
	lines := h[headerDigest]
	return len(lines) == 1 && digest.Check(lines[0], data) == nil
}

// managedHeaders are those that a Signer may set.
var managedHeaders = []string{
	headerAgent, headerKey, headerDigest, headerType, headerInput, headerSignature, headerSignatureAgent,
}

// canonicalize moves the managed headers and those in extra to their canonical keys. A header
// under a key such as "UCP-Agent" is sent, but Header.Get and so the signature would miss it.
func canonicalize(h http.Header, extra []field) {
	for name, lines := range h {
		proper := http.CanonicalHeaderKey(name)
		if proper == name {
			continue
		}
		if slices.Contains(managedHeaders, proper) || hasHeader(extra, proper) {
			h[proper] = slices.Concat(h[proper], lines)
			delete(h, name)
		}
	}
}

// appendComponents appends all that the UCP signature of a request covers.
func (s *Signer) appendComponents(list []rfc9421.Component, m *rfc9421.Message, hasBody bool) []rfc9421.Component {
	list = appendRequired(list, m)
	if hasBody {
		list = append(list, bodyComponents...)
	}
	for _, f := range s.optional {
		if len(m.Header[f.header]) > 0 && !slices.Contains(list, f.component) {
			list = append(list, f.component)
		}
	}
	return list
}
