package profile

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

const defaultMaxKeys = 64

// A Document is a parsed profile. It is immutable, and a nil one is empty.
//
// It holds what signing and negotiation need, read in the shape of any UCP
// release. Decode [Document.Raw] for the rest, such as payment handlers.
type Document struct {
	raw        string
	version    string
	webhookURL string
	handlers   string // the JSON of "payment_handlers", or "" unless that is an object
	keys       jwk.Set
	services   map[string]endpoints // by name; each has at least one
	offers     map[string][]offer   // by capability, newest first
	supported  map[string]string    // the URLs of older profiles, by version
}

// Parse reads a profile of at most 256 KiB and 64 keys, ignoring a byte-order
// mark. Errors wrap [ErrMalformed].
//
// It is meant for other parties' profiles, so it requires only "ucp.version" and
// skips the keys and entries that it cannot use. It takes any release's shapes under
// any version, and members that stand at the top level with no "ucp" around them.
// [Validate] is the strict check.
func Parse(data []byte) (*Document, error) {
	doc, err := parse(data, httpx.ProfileLimit, defaultMaxKeys)
	if err != nil {
		return nil, err
	}
	return doc, nil
}

func parse(data []byte, maxBytes int64, maxKeys int) (*Document, *Error) {
	if int64(len(data)) > maxBytes {
		return nil, fail(ErrMalformed, "the profile is larger than %d bytes", maxBytes)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	top, err := jsonobj.Parse(data)
	if err != nil {
		return nil, fail(ErrMalformed, "the profile is not a JSON object")
	}
	ucp, err := ucpMember(top)
	if err != nil {
		return nil, fail(ErrMalformed, `the profile needs one "ucp" object at its top level`)
	}
	doc := &Document{raw: string(data), version: ucp.Text("version")}
	if doc.version == "" {
		return nil, fail(ErrMalformed, `the profile has no "ucp.version" string`)
	}
	doc.keys, err = readKeys(top, maxKeys)
	if err != nil {
		return nil, fail(ErrMalformed, "in the profile, %v", err)
	}
	doc.readCapabilities(ucp.At("capabilities"))
	doc.readServices(ucp.At("services"))
	doc.readPaymentHandlers(ucp.At("payment_handlers"))
	doc.readSupportedVersions(ucp.At("supported_versions"))
	return doc, nil
}

func readKeys(top jsonobj.Object, maxKeys int) (jwk.Set, error) {
	list, err := keyList(top)
	if err != nil || list == nil {
		return jwk.Set{}, err
	}
	return jwk.ParseSet(list, maxKeys)
}

// ucpMember returns the "ucp" object. Some early servers put its members at the top level.
func ucpMember(top jsonobj.Object) (jsonobj.Object, error) {
	value, err := top.Get("ucp")
	if err != nil {
		return nil, err
	}
	unwrapped := value == nil && isDate(top.Text("version")) && top.At("services") != nil
	if unwrapped {
		return top, nil
	}
	return jsonobj.Parse(value)
}

// resolvePaths puts the origin of the profile's own URL before each endpoint that is only
// a path. It must be called before the document is shared.
func (d *Document) resolvePaths(profileURL string) {
	base, err := httpx.ParseURL(profileURL)
	if err != nil {
		return
	}
	resolve := func(endpoint string) string {
		if !strings.HasPrefix(endpoint, "/") || strings.HasPrefix(endpoint, "//") {
			return endpoint
		}
		return base.Scheme + "://" + base.Host + endpoint
	}
	for name, service := range d.services {
		d.services[name] = endpoints{rest: resolve(service.rest), mcp: resolve(service.mcp)}
	}
}

// keyList returns "keys" or, only if that is absent or null, "signing_keys". The
// two are never merged: removal from keys is how a key is revoked.
func keyList(top jsonobj.Object) (json.RawMessage, error) {
	if keys, err := top.Get("keys"); keys != nil || err != nil {
		return keys, err
	}
	return top.Get("signing_keys")
}

func (d *Document) orEmpty() *Document {
	if d == nil {
		return &Document{}
	}
	return d
}

// Raw returns a copy of the JSON as it was served, less any byte-order mark.
func (d *Document) Raw() []byte { return []byte(d.orEmpty().raw) }

// Version returns "ucp.version", a date such as "2026-08-25".
func (d *Document) Version() string { return d.orEmpty().version }

// Keys returns the top-level "keys" or, only if that is absent or null, "signing_keys".
func (d *Document) Keys() jwk.Set { return d.orEmpty().keys }

// WebhookURL returns where the party wants order events, or "". The profile's
// owner chose the URL, so give it to a webhook.Sender, which checks it. Keep it
// out of logs, because its query may hold an API key.
func (d *Document) WebhookURL() string { return d.orEmpty().webhookURL }

// SupportedVersions returns a copy of "ucp.supported_versions", which maps each
// older release that a business serves to the URL of its profile for that release.
func (d *Document) SupportedVersions() map[string]string { return maps.Clone(d.orEmpty().supported) }

// Endpoint is [Document.EndpointOf] for the shopping service, "dev.ucp.shopping".
func (d *Document) Endpoint(transport string) string { return d.EndpointOf(shoppingService, transport) }

// EndpointOf returns the URL of a service, such as "dev.ucp.lodging", for the transport
// "rest" or "mcp", or "" if there is none. It prefers the entry of the profile's own
// version, and since 2026-08-25 takes no other for a dev.ucp.* service. In a document
// from a [Resolver] or [Static], an endpoint that is only a path is on the profile's origin.
//
// The profile's owner chose the URL, so dial it only through [Network.Transport].
func (d *Document) EndpointOf(service, transport string) string {
	switch transport {
	case "rest":
		return d.orEmpty().services[service].rest
	case "mcp":
		return d.orEmpty().services[service].mcp
	}
	return ""
}

// Services returns the sorted names of the services that have a REST or MCP endpoint.
func (d *Document) Services() []string { return slices.Sorted(maps.Keys(d.orEmpty().services)) }

// Lists reports whether the profile lists a capability, such as
// "dev.ucp.shopping.checkout". An entry with no version does not count, and since
// 2026-08-25 neither does one whose version or schema URL does not fit its name.
func (d *Document) Lists(capability string) bool { return len(d.orEmpty().offers[capability]) > 0 }

// hasKey reports whether the document has a usable key with this ID. "" asks for no key.
func (d *Document) hasKey(keyID string) bool {
	if keyID == "" {
		return true
	}
	_, err := d.keys.Find(keyID)
	return err == nil
}

// size overestimates the memory that the document holds. The constants stand for
// the map slots, slice headers and parsed keys around the text.
func (d *Document) size() int64 {
	if d == nil {
		return 0
	}
	size := len(d.raw) + len(d.version) + len(d.webhookURL) + len(d.handlers)
	for name, service := range d.services {
		size += 128 + len(name) + len(service.rest) + len(service.mcp)
	}
	for _, url := range d.supported {
		size += 96 + len(url)
	}
	for name, offers := range d.offers {
		size += 96 + len(name) + 48*cap(offers)
		for _, o := range offers {
			size += len(o.version) + 16*cap(o.extends)
			for _, parent := range o.extends {
				size += 16 + len(parent)
			}
		}
	}
	for _, e := range d.keys.Entries() {
		size += 512 + len(e.ID)
	}
	return int64(size + size/4) // the allocator rounds up
}
