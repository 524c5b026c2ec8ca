package signature

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/signature/rfc9421"
)

// Header names as net/http stores them.
const (
	headerAgent          = "Ucp-Agent"
	headerKey            = "Idempotency-Key"
	headerDigest         = "Content-Digest"
	headerType           = "Content-Type"
	headerInput          = "Signature-Input"
	headerSignature      = "Signature"
	headerSignatureAgent = "Signature-Agent"

	headerJanuarySignature = "Request-Signature"
)

const webBotAuthTag = "web-bot-auth"

// mustComponent is for constants, and for identifiers whose parts have been checked.
func mustComponent(identifier string) rfc9421.Component {
	c, err := rfc9421.ParseComponent(identifier)
	if err != nil {
		panic(err)
	}
	return c
}

// The components of UCP's signatures. The parameter ;req makes a response's signature cover
// a part of the request that it answers.
var (
	componentQuery          = mustComponent("@query")
	componentStatus         = mustComponent("@status")
	componentAgent          = mustComponent("ucp-agent")
	componentSignatureAgent = mustComponent("signature-agent")
	componentRequestQuery   = mustComponent("@query;req")
	componentRequestKey     = mustComponent("idempotency-key;req")

	bodyComponents = []rfc9421.Component{mustComponent("content-digest"), mustComponent("content-type")}

	targetComponents = []rfc9421.Component{
		mustComponent("@method"), mustComponent("@authority"), mustComponent("@path"),
	}
	requestTargetComponents = []rfc9421.Component{
		mustComponent("@method;req"), mustComponent("@authority;req"), mustComponent("@path;req"),
	}
)

// A field is a header that a signature can cover.
type field struct {
	header    string // its key in an http.Header
	component rfc9421.Component
}

// ucpHeaders must be covered if a request has them.
var ucpHeaders = []field{
	{header: headerSignatureAgent, component: componentSignatureAgent},
	{header: headerAgent, component: componentAgent},
	{header: headerKey, component: mustComponent("idempotency-key")},
}

// eventHeaders are a webhook's own. A Signer covers them if a request has them.
var eventHeaders = []field{
	{header: "Webhook-Id", component: mustComponent("webhook-id")},
	{header: "Webhook-Timestamp", component: mustComponent("webhook-timestamp")},
}

var fieldTypes = map[string]rfc9421.FieldType{
	"ucp-agent":       rfc9421.Dictionary,
	"signature-agent": rfc9421.Dictionary,
}

// parseFields reads the header names of SignerConfig.Headers.
func parseFields(names []string) ([]field, error) {
	fields := make([]field, len(names))
	for i, name := range names {
		c, err := rfc9421.ParseComponent(strings.ToLower(name))
		isBareName := err == nil && strings.EqualFold(c.Name(), name)
		if !isBareName || strings.HasPrefix(name, "@") {
			return nil, fmt.Errorf("SignerConfig.Headers: %q is not a header name", name)
		}
		fields[i] = field{header: http.CanonicalHeaderKey(name), component: c}
	}
	return fields, nil
}

func hasHeader(fields []field, header string) bool {
	return slices.ContainsFunc(fields, func(f field) bool { return f.header == header })
}

func hasQuery(m *rfc9421.Message) bool {
	_, query := m.PathAndQuery()
	return len(query) > len("?")
}

// usualComponents is room enough to keep most lists off the heap.
const usualComponents = 12

// appendRequired appends what a request must cover, apart from its body. The signer and the
// verifier both take their list from here.
func appendRequired(list []rfc9421.Component, m *rfc9421.Message) []rfc9421.Component {
	list = append(list, targetComponents...)
	if hasQuery(m) {
		list = append(list, componentQuery)
	}
	for _, f := range ucpHeaders {
		if len(m.Header[f.header]) > 0 {
			list = append(list, f.component)
		}
	}
	return list
}

// appendBinding appends what binds a response to the request that it answers.
func appendBinding(list []rfc9421.Component, request *rfc9421.Message) []rfc9421.Component {
	list = append(list, requestTargetComponents...)
	if hasQuery(request) {
		list = append(list, componentRequestQuery)
	}
	if len(request.Header[headerKey]) > 0 {
		list = append(list, componentRequestKey)
	}
	return list
}

// covers reports whether s covers the whole of the named component. Covering one member of a
// dictionary leaves the others open to change, so that counts only for the signature's own
// member of Signature-Agent.
func covers(s *rfc9421.Signature, name string) bool {
	for c := range s.Input.Components() {
		if !isComponent(c, name) {
			continue
		}
		member, isPartial := c.Key()
		isOwnAgent := name == componentSignatureAgent.Name() && member == s.Label
		if !isPartial || isOwnAgent {
			return true
		}
	}
	return false
}

// coversAnyDigest reports whether s covers the message's Content-Digest, or a member of it.
func coversAnyDigest(s *rfc9421.Signature) bool {
	for c := range s.Input.Components() {
		if isComponent(c, "content-digest") {
			return true
		}
	}
	return false
}

func coversTrailer(s *rfc9421.Signature) bool {
	for c := range s.Input.Components() {
		if c.FromTrailer() {
			return true
		}
	}
	return false
}

// isComponent reports whether c is the named header or derived component of the message itself.
func isComponent(c rfc9421.Component, name string) bool {
	return c.Name() == name && !c.FromRequest() && !c.FromTrailer()
}

// uncovered returns the names of the required components that s leaves out.
func uncovered(s *rfc9421.Signature, required []rfc9421.Component) []string {
	var missing []string
	for _, c := range required {
		if !covers(s, c.Name()) {
			missing = append(missing, c.Name())
		}
	}
	return missing
}

func checkCoverage(s *rfc9421.Signature, required []rfc9421.Component, hasBody bool) *Error {
	missing := uncovered(s, required)
	if hasBody {
		missing = append(missing, uncovered(s, bodyComponents)...)
	}
	if len(missing) == 0 {
		return nil
	}
	err := invalid(s, "it must also cover %s", strings.Join(missing, ", "))
	err.Uncovered = missing
	return err
}
