package diagnose

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// The most signature bases that are tried for one message, and their total size.
const (
	maxTrials     = 2000
	maxTrialBytes = 32 << 20
)

// A search tries the bases that a signer may have built, until one verifies.
type search struct {
	*signature.Trace
	base       []byte // the verifier's own, which failed
	trialsLeft int

	// The mistake, once a trial has verified.
	cause  Cause
	detail string
}

// tryBases looks for the base that was signed in place of base. host is the request's Host.
func tryBases(t *signature.Trace, base []byte, host string) *search {
	s := &search{Trace: t, base: base, trialsLeft: min(maxTrials, maxTrialBytes/len(base))}
	windows := bytes.ReplaceAll(base, lf, crlf)
	s.try(BaseTrailingNewline, "", slices.Concat(base, lf))
	s.try(BaseCRLF, "", windows)
	s.try(BaseCRLF, "", slices.Concat(windows, crlf))
	s.tryCharsets()
	isRequest := t.Message.Status == 0
	if isRequest {
		s.tryAuthorities(host)
		s.tryPaths()
		s.tryQueries()
	}
	return s
}

func (s *search) isOver() bool { return s.cause != "" || s.trialsLeft <= 0 }

func (s *search) try(cause Cause, detail string, base []byte) {
	if s.isOver() {
		return
	}
	s.trialsLeft--
	if bytes.Equal(base, s.base) {
		return
	}
	if s.Key.Verify(base, s.Signature.Value) == nil {
		s.cause = cause
		s.detail = detail
	}
}

// tryMessage tries the base of a copy of the message, in which undo has reversed a change
// that may have been made on the way.
func (s *search) tryMessage(cause Cause, detail string, undo func(m *rfc9421.Message)) {
	if s.isOver() {
		return
	}
	m := s.Message
	undo(&m)
	base, _ := m.Base(s.Signature.Input) // it has every component that it had before
	s.try(cause, detail, base)
}

// tryValue tries a base in which the signer wrote one component wrongly.
func (s *search) tryValue(cause Cause, name, value string) {
	prefix := `"` + name + `": `
	var base []byte
	for line := range bytes.Lines(s.base) {
		if bytes.HasPrefix(line, []byte(prefix)) {
			line = []byte(prefix + value + "\n")
		}
		base = append(base, line...)
	}
	s.try(cause, "", base)
}

func (s *search) tryCharsets() {
	sent := s.Message.Header.Get("Content-Type")
	bare, _, _ := strings.Cut(sent, ";")
	for _, charset := range []string{"", "; charset=utf-8", "; charset=UTF-8", ";charset=utf-8", ";charset=UTF-8"} {
		signed := strings.TrimSpace(bare) + charset
		if charset == "" && !strings.Contains(strings.ToLower(sent), "charset") {
			continue // some other parameter differs
		}
		detail := fmt.Sprintf("it was signed with the Content-Type %.100q and arrived with %.100q, "+
			"so the charset was changed after signing", signed, sent)
		s.tryMessage(ContentTypeCharset, detail, func(m *rfc9421.Message) {
			m.Header = m.Header.Clone()
			m.Header.Set("Content-Type", signed)
		})
	}
}

var (
	forwardedHost = regexp.MustCompile(`(?i)(?:^|[;,\s])host="?([^";,\s]+)`)
	portSuffix    = regexp.MustCompile(`:\d*$`)
)

const maxHops = 4

// hops returns the first values of a header to which each proxy may add one.
func hops(h http.Header, name string) []string {
	values := strings.Fields(strings.ReplaceAll(strings.Join(h.Values(name), ","), ",", " "))
	return values[:min(len(values), maxHops)]
}

func (s *search) tryAuthorities(host string) {
	m := &s.Message
	defaultPort := ":443"
	if m.Scheme == "http" {
		defaultPort = ":80"
	}
	s.tryValue(AuthorityDefaultPort, "@authority", httpx.Authority(m.Scheme, m.Authority)+defaultPort)
	s.tryMessage(OtherAuthority, "", func(m *rfc9421.Message) { m.Authority = host })

	hosts := []string{m.Authority, host}
	for _, name := range []string{"X-Forwarded-Host", "X-Original-Host"} {
		for _, forwarded := range hops(m.Header, name) {
			hosts = append(hosts, forwarded)
			s.tryAuthority(OtherAuthority, forwarded, "a proxy moved that host to "+name)
		}
	}
	for _, match := range forwardedHost.FindAllStringSubmatch(strings.Join(m.Header["Forwarded"], ","), maxHops) {
		hosts = append(hosts, match[1])
		s.tryAuthority(OtherAuthority, match[1], "a proxy moved that host to the Forwarded header")
	}
	for _, host := range hosts {
		name := portSuffix.ReplaceAllString(host, "")
		for _, port := range hops(m.Header, "X-Forwarded-Port") {
			s.tryAuthority(ForwardedPort, name+":"+port, "a proxy moved its port to X-Forwarded-Port")
		}
		s.tryAuthority(OtherAuthority, name, "it was forwarded to another port")
	}
}

func (s *search) tryAuthority(cause Cause, authority, why string) {
	scheme := s.Message.Scheme
	detail := fmt.Sprintf("the request was signed for %s://%.200s, which is not this verifier's origin: %s",
		scheme, httpx.Authority(scheme, authority), why)
	s.tryMessage(cause, detail, func(m *rfc9421.Message) { m.Authority = authority })
}

func (s *search) tryTarget(cause Cause, detail, target string) {
	s.tryMessage(cause, detail, func(m *rfc9421.Message) { m.Target = target })
}

func (s *search) tryPaths() {
	path, query := s.Message.PathAndQuery()
	if decoded, err := url.PathUnescape(path); err == nil {
		s.tryValue(PathDecoded, "@path", decoded)
	}
	if bare, found := strings.CutSuffix(path, "/"); found {
		const detail = "the path was signed without the trailing slash that it arrived with"
		s.tryTarget(PathTrailingSlash, detail, bare+query)
	} else {
		const detail = "the path was signed with a trailing slash, and arrived without it"
		s.tryTarget(PathTrailingSlash, detail, path+"/"+query)
	}
	for _, prefix := range hops(s.Message.Header, "X-Forwarded-Prefix") {
		detail := fmt.Sprintf("the path was signed with the prefix %.100q, which a proxy moved to X-Forwarded-Prefix",
			prefix)
		s.tryTarget(PathPrefixStripped, detail, strings.TrimSuffix(prefix, "/")+path+query)
	}
}
