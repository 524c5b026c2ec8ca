package profile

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
	maxName         = 255 // a name is hashed once for each of its entries
)

// An offer is one version of a capability, as a profile lists it.
type offer struct {
	version  string
	extends  []string
	noSchema bool
}

func newestFirst(a, b offer) int { return strings.Compare(b.version, a.version) }

// elements returns the elements of an array, or any other value alone.
func elements(value json.RawMessage) []json.RawMessage {
	var list []json.RawMessage
	if len(value) > 0 && json.Unmarshal(value, &list) != nil {
		return []json.RawMessage{value}
	}
	return list
}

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
	if len(value) > 0 && value[0] == '[' {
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
	parents, err := entry.Get("extends")
	if err != nil || name == "" || len(name) > maxName || o.version == "" || whyIgnored(d.version, name, entry) != "" {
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
		if name == "" || len(name) > maxName {
			continue
		}
		entries := objects(listed)
		service := endpoints{
			rest: endpoint(d.version, name, entries, "rest"),
			mcp:  endpoint(d.version, name, entries, "mcp"),
		}
		if service != (endpoints{}) {
			d.services[name] = service
		}
	}
}

// endpoint finds a service's endpoint for a transport among its entries.
func endpoint(release, service string, entries []jsonobj.Object, transport string) (found string) {
	for _, entry := range entries {
		var url string
		if entry.Text("transport") == transport {
			url = entry.Text("endpoint")
		} else if entry.At(transport) != nil { // the shape of 2026-01-11
			url, _ = jsonobj.String(entry.At(transport, "endpoint"))
		}
		if url == "" || whyIgnored(release, service, entry) != "" {
			continue
		}
		if entry.Text("version") == release {
			return url
		}
		found = cmp.Or(found, url)
	}
	return found
}

// whyIgnored says why UCP has the other party treat a service or capability
// entry as absent, and how to mend it. It returns "" for an entry that counts.
func whyIgnored(release, name string, entry jsonobj.Object) string {
	switch {
	case release < currentRelease:
	case strings.HasPrefix(name, "dev.ucp.") && entry.Text("version") != release:
		return "its version is not the profile's; give it the same one as ucp.version, and offer older releases in ucp.supported_versions"
	case entry.At("schema") != nil && !owns(entry.Text("schema"), name):
		return "its schema is not on the domain that its name spells backwards; use an https URL there, such as https://ucp.dev/... for dev.ucp.*"
	}
	return ""
}

// owns reports whether schema is an https URL on a domain whose labels, reversed, begin name.
func owns(schema, name string) bool {
	u, err := url.Parse(schema)
	if err != nil || u.Scheme != "https" || u.User != nil {
		return false
	}
	labels := strings.Split(strings.TrimSuffix(httpx.WireHost(strings.ToLower(u.Hostname())), "."), ".")
	slices.Reverse(labels)
	rest, begins := strings.CutPrefix(name, strings.Join(labels, "."))
	isAddress := strings.Trim(labels[0], "0123456789") == ""
	return len(labels) >= 2 && !isAddress && begins && (rest == "" || rest[0] == '.')
}
