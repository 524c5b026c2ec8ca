package signature

import (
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

func component(identifier string) rfc9421.Component {
	c, err := rfc9421.ParseComponent(identifier)
	if err != nil {
		panic(err) // only ever given constants and checked labels
	}
	return c
}

// Signer and verifier take what must be covered from the functions below.
var (
	target       = []rfc9421.Component{component("@method"), component("@authority"), component("@path")}
	targetOfReq  = []rfc9421.Component{component("@method;req"), component("@authority;req"), component("@path;req")}
	query        = component("@query")
	queryOfReq   = component("@query;req")
	status       = component("@status")
	signerAgent  = component("signature-agent")
	agent        = component("ucp-agent")
	key          = component("idempotency-key")
	keyOfReq     = component("idempotency-key;req")
	content      = []rfc9421.Component{component("content-digest"), component("content-type")}
	eventHeaders = []field{{"Webhook-Id", component("webhook-id")}, {"Webhook-Timestamp", component("webhook-timestamp")}}

	fieldTypes = map[string]rfc9421.FieldType{"ucp-agent": rfc9421.Dictionary, "signature-agent": rfc9421.Dictionary}
)

// A field is a header's name in the map and its component.
type field struct {
	header    string
	component rfc9421.Component
}

func hasQuery(m *rfc9421.Message) bool {
	_, q := m.PathAndQuery()
	return len(q) > len("?")
}

// usualComponents is room enough to keep most lists off the heap.
const usualComponents = 12

// appendRequired appends what a request must cover, apart from its body.
func appendRequired(list []rfc9421.Component, m *rfc9421.Message) []rfc9421.Component {
	list = append(list, target...)
	if hasQuery(m) {
		list = append(list, query)
	}
	for _, f := range [...]field{{headerSignatureAgent, signerAgent}, {headerAgent, agent}, {headerKey, key}} {
		if len(m.Header[f.header]) > 0 {
			list = append(list, f.component)
		}
	}
	return list
}

// responseComponents lists what a response must cover, apart from its body.
// request is nil unless the response is to be bound to it.
func responseComponents(request *rfc9421.Message) []rfc9421.Component {
	list := []rfc9421.Component{status}
	if request == nil {
		return list
	}
	list = append(list, targetOfReq...)
	if hasQuery(request) {
		list = append(list, queryOfReq)
	}
	if len(request.Header[headerKey]) > 0 {
		list = append(list, keyOfReq)
	}
	return list
}

// covers reports whether s covers name whole. One member of a dictionary leaves
// the others open to change, so that counts only for the signature's own member
// of Signature-Agent.
func covers(s *rfc9421.Signature, name string, ofRequest bool) bool {
	for c := range s.Input.Components() {
		if c.Name() != name || c.FromRequest() != ofRequest || c.FromTrailer() {
			continue
		}
		if member, partial := c.Key(); !partial || name == signerAgent.Name() && member == s.Label {
			return true
		}
	}
	return false
}

// uncovered appends the names of the required components that s leaves out.
func uncovered(missing []string, s *rfc9421.Signature, required []rfc9421.Component) []string {
	for _, c := range required {
		switch {
		case covers(s, c.Name(), c.FromRequest()):
		case c.FromRequest():
			missing = append(missing, c.Name()+";req")
		default:
			missing = append(missing, c.Name())
		}
	}
	return missing
}

func checkCoverage(s *rfc9421.Signature, required []rfc9421.Component, hasBody bool) *Error {
	missing := uncovered(nil, s, required)
	if hasBody {
		missing = uncovered(missing, s, content)
	}
	if missing == nil {
		return nil
	}
	err := invalid(s, "it must also cover %s", strings.Join(missing, ", "))
	err.Uncovered = missing
	return err
}
