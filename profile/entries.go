package profile

// This file reads the services, capabilities, payment handlers and older versions that a profile
// lists. The profile may be a stranger's, so whatever does not fit is skipped and is never an error.

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

const (
	shoppingService = "dev.ucp.shopping"
	orderCapability = "dev.ucp.shopping.order"
)

// maxName limits the name of a service or capability, which is hashed once for each of its entries.
const maxName = 255

func isUsableName(name string) bool { return name != "" && len(name) <= maxName }

// An offer is one version of a capability, as a profile lists it.
type offer struct {
	version  string
	extends  []string
	noSchema bool
}

func newestFirst(a, b offer) int { return strings.Compare(b.version, a.version) }

// elements returns the elements of an array, or any other value alone.
func elements(value json.RawMessage) []json.RawMessage {
	if len(value) == 0 || isArray(value) {
		return jsonobj.Elements(value)
	}
	return []json.RawMessage{value}
}

func isArray(value json.RawMessage) bool { return len(value) > 0 && value[0] == '[' }

// objects returns those of value's elements that could be entries.
func objects(value json.RawMessage) (entries []jsonobj.Object) {
	for _, element := range elements(value) {
		if len(element) < len(`{"version":"1"}`) {
			continue // spares a parse for each {} in a hostile profile
		}
		if entry, err := jsonobj.Parse(element); err == nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// members returns an object's members by name. A repeated name is ambiguous, so it gets no value.
func members(value json.RawMessage) map[string]json.RawMessage {
	object, _ := jsonobj.Parse(value)
	byName := make(map[string]json.RawMessage, len(object))
	for _, m := range object {
		if _, repeated := byName[m.Name]; repeated {
			m.Value = nil
		}
		byName[m.Name] = m.Value
	}
	return byName
}

// readCapabilities takes either release's shape, whatever version the profile claims.
func (d *Document) readCapabilities(value json.RawMessage) {
	d.offers = map[string][]offer{}
	if isArray(value) { // the shape of 2026-01-11
		for _, entry := range objects(value) {
			d.readCapability(entry.Text("name"), entry)
		}
	}
	for name, entries := range members(value) {
		for _, entry := range objects(entries) {
			d.readCapability(name, entry)
		}
	}
	for _, offers := range d.offers {
		slices.SortStableFunc(offers, newestFirst)
	}
}

func (d *Document) readCapability(name string, entry jsonobj.Object) {
	if name == orderCapability && d.webhookURL == "" {
		d.webhookURL, _ = jsonobj.String(entry.At("config", "webhook_url"))
	}
	o := offer{version: entry.Text("version"), noSchema: entry.At("schema") == nil}
	if !isUsableName(name) || o.version == "" {
		return
	}
	if whyIgnored(d.version, name, entry) != "" {
		return
	}
	parents, err := entry.Get("extends")
	if err != nil {
		return
	}
	for _, parent := range elements(parents) {
		text, _ := jsonobj.String(parent) // anything else is a parent that is never active
		o.extends = append(o.extends, text)
	}
	d.offers[name] = append(d.offers[name], o)
}

// endpoints are the URLs of one service.
type endpoints struct {
	rest, mcp string
}

func (d *Document) readServices(value json.RawMessage) {
	d.services = map[string]endpoints{}
	for name, listed := range members(value) {
		if !isUsableName(name) {
			continue
		}
		entries := objects(listed)
		service := endpoints{
			rest: findEndpoint(d.version, name, entries, "rest"),
			mcp:  findEndpoint(d.version, name, entries, "mcp"),
		}
		if service != (endpoints{}) {
			d.services[name] = service
		}
	}
}

// findEndpoint returns a service's endpoint for a transport, or "". It takes the
// entry of the profile's own release, or else the first that counts.
func findEndpoint(release, service string, entries []jsonobj.Object, transport string) string {
	var first string
	for _, entry := range entries {
		url := entryEndpoint(entry, transport)
		if url == "" || whyIgnored(release, service, entry) != "" {
			continue
		}
		if entry.Text("version") == release {
			return url
		}
		first = cmp.Or(first, url)
	}
	return first
}

// entryEndpoint returns the endpoint that one entry gives for a transport, or "".
func entryEndpoint(entry jsonobj.Object, transport string) string {
	if entry.Text("transport") == transport {
		return entry.Text("endpoint")
	}
	url, _ := jsonobj.String(entry.At(transport, "endpoint")) // the shape of 2026-01-11
	return url
}

func (d *Document) readPaymentHandlers(value json.RawMessage) {
	if _, err := jsonobj.Parse(value); err == nil {
		d.handlers = string(value)
	}
}

func (d *Document) readSupportedVersions(value json.RawMessage) {
	d.supported = map[string]string{}
	for version, listed := range members(value) {
		if url, ok := jsonobj.String(listed); ok && isDate(version) {
			d.supported[version] = url
		}
	}
}

// whyIgnored says why UCP has the other party treat a service or capability
// entry as absent, and how to mend it. It returns "" for an entry that counts.
func whyIgnored(release, name string, entry jsonobj.Object) string {
	if release < currentRelease {
		return ""
	}
	if strings.HasPrefix(name, "dev.ucp.") && entry.Text("version") != release {
		return "its version is not the profile's; give it the same one as ucp.version, " +
			"and offer older releases in ucp.supported_versions"
	}
	if entry.At("schema") != nil && !schemaFitsName(entry.Text("schema"), name) {
		return "its schema is not on the domain that its name spells backwards; " +
			"use an https URL there, such as https://ucp.dev/... for dev.ucp.*"
	}
	return ""
}

// schemaFitsName reports whether schema is an https URL on a domain whose labels, reversed, begin name.
func schemaFitsName(schema, name string) bool {
	u, err := url.Parse(schema)
	if err != nil || u.Scheme != "https" || u.User != nil {
		return false
	}
	host := httpx.WireHost(strings.ToLower(u.Hostname()))
	labels := strings.Split(strings.TrimSuffix(host, "."), ".")
	slices.Reverse(labels)
	isAddress := strings.Trim(labels[0], "0123456789") == "" // no top-level domain is all digits
	if len(labels) < 2 || isAddress {
		return false
	}
	prefix := strings.Join(labels, ".")
	return name == prefix || strings.HasPrefix(name, prefix+".")
}
