package profile

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An Agreement is what a business and a platform have in common.
type Agreement struct {
	// Version is the UCP release that both sides use, which is always the platform's.
	Version string

	// Capabilities maps each active capability's name to its version. The map is
	// the caller's own, and the methods follow any change to it.
	Capabilities map[string]string

	// Business is the profile that was negotiated with: the business's main one,
	// or the one that it publishes for an older release.
	Business *Document
}

// A VersionError reports that a business does not serve a platform's UCP
// release. UCP's code for it is version_unsupported.
type VersionError struct {
	Platform  string   // the version in the platform's profile
	Supported []string // the versions that the business serves, newest first
}

// Error names the versions that would work. It is fit to send to the platform.
func (e *VersionError) Error() string {
	problem := "the platform profile's ucp.version is not a date"
	if isDate(e.Platform) { // any other text is fetched content, which is never echoed
		problem = "UCP version " + e.Platform + " is not supported by this business"
	}
	if len(e.Supported) == 0 {
		return problem + "; the business's profile names no valid version: its ucp.version must be a date"
	}
	return problem + "; use a platform profile of version " + strings.Join(e.Supported, " or ")
}

// Negotiate works out the release and the capabilities that two parties share.
//
// The business must serve the platform's release, or the error is a
// [*VersionError]. If it does so through "supported_versions", the profile
// named there is taken from older, and a failure to get it wraps one of this
// package's Err values. Otherwise older is not used, and may be nil.
//
// A capability is active if both sides list it in a common version, and an
// extension only if a capability that it extends is active too. Businesses on
// the releases of January 2026 serve any earlier release, and match capabilities
// by name alone. Schemas are not fetched, so their "requires" is not applied.
func Negotiate(ctx context.Context, business, platform *Document, older Source) (Agreement, error) {
	platform = platform.orEmpty()
	business, err := business.orEmpty().serving(ctx, platform.version, older)
	if err != nil {
		return Agreement{}, err
	}
	a := Agreement{Version: platform.version, Capabilities: map[string]string{}, Business: business}
	for name, offers := range business.offers {
		if version := choose(business.version, offers, platform.offers[name]); version != "" {
			a.Capabilities[name] = version
		}
	}
	a.dropOrphans()
	return a, nil
}

// serving returns the business's profile for a platform's version.
func (d *Document) serving(ctx context.Context, version string, older Source) (*Document, error) {
	url, listed := d.supported[version]
	january := d.version < exactRelease && isDate(d.version)
	switch {
	case version == d.version && version != "":
		return d, nil
	case listed:
		return olderProfile(ctx, older, url, version)
	case january && version < d.version && isDate(version):
		return d, nil
	}
	supported := slices.Collect(maps.Keys(d.supported))
	if isDate(d.version) {
		supported = append(supported, d.version)
	}
	if january && d.version > firstRelease {
		supported = append(supported, firstRelease)
	}
	slices.Sort(supported)
	slices.Reverse(supported)
	return nil, &VersionError{Platform: version, Supported: slices.Compact(supported)}
}

func olderProfile(ctx context.Context, older Source, url, version string) (*Document, error) {
	if older == nil {
		return nil, fail(ErrUnreachable, "the business has a separate profile for version %s, and there is no Source to get it from", version)
	}
	doc, err := older.Profile(ctx, url, "")
	switch {
	case err != nil:
		return nil, fmt.Errorf("the business's profile for version %s: %w", version, err)
	case doc.Version() != version:
		return nil, fail(ErrMalformed, "the profile that supported_versions names for %s has another ucp.version", version)
	}
	return doc, nil
}

// choose returns the version in which a capability is active, or "".
func choose(release string, business, platform []offer) string {
	for _, o := range business {
		if o.noSchema && release >= currentRelease {
			continue // a platform has to ignore it
		}
		if _, shared := slices.BinarySearchFunc(platform, o, newestFirst); shared {
			return o.version
		}
	}
	if release < exactRelease && len(platform) > 0 {
		return business[0].version
	}
	return ""
}

// parents returns what an active capability extends, according to the business.
func (a Agreement) parents(name string) []string {
	offers := a.Business.orEmpty().offers[name]
	if i, ok := slices.BinarySearchFunc(offers, offer{version: a.Capabilities[name]}, newestFirst); ok {
		return offers[i].extends
	}
	return nil
}

// extensions returns, for each name, the active capabilities that extend it.
func (a Agreement) extensions() map[string][]string {
	extensions := map[string][]string{}
	for name := range a.Capabilities {
		for _, parent := range a.parents(name) {
			extensions[parent] = append(extensions[parent], name)
		}
	}
	return extensions
}

// dropOrphans removes each extension whose parents are all inactive, and then
// the extensions that this orphans. Counting keeps a long chain linear.
func (a Agreement) dropOrphans() {
	extensions := a.extensions()
	var inactive []string
	for parent := range extensions {
		if _, active := a.Capabilities[parent]; !active {
			inactive = append(inactive, parent)
		}
	}
	lost := map[string]int{}
	for i := 0; i < len(inactive); i++ {
		for _, name := range extensions[inactive[i]] {
			if lost[name]++; lost[name] == len(a.parents(name)) {
				delete(a.Capabilities, name)
				inactive = append(inactive, name)
			}
		}
	}
}

// UCP returns the value of the "ucp" member for a response to an operation of
// this capability. It holds the version, the capability if it is active, and
// the active capabilities that extend it, directly or through one another.
func (a Agreement) UCP(capability string) json.RawMessage {
	relevant, extensions := map[string]string{}, a.extensions()
	for queue := []string{capability}; len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if version := a.Capabilities[name]; version != "" && relevant[name] == "" {
			relevant[name] = version
			queue = append(queue, extensions[name]...)
		}
	}
	return a.member("", relevant)
}

// Incompatible returns the whole body of UCP's capabilities_incompatible answer,
// which is sent with status 200 when an operation's capability is not active.
// continueURL is a page where the buyer can go on in a browser, or "".
func (a Agreement) Incompatible(capability, continueURL string) json.RawMessage {
	type message struct {
		Type     string `json:"type"`
		Code     string `json:"code"`
		Content  string `json:"content"`
		Message  string `json:"message,omitempty"`
		Severity string `json:"severity"`
	}
	m := message{
		Type: "error", Code: "capabilities_incompatible", Severity: "unrecoverable",
		Content: "This operation needs the capability " + capability + ", and the two profiles do not list it in a common version.",
	}
	var status string
	if a.Version < exactRelease {
		status, m.Message, m.Severity = "requires_escalation", m.Content, "requires_buyer_input"
	}
	body, _ := json.Marshal(struct { // strings always encode
		UCP         json.RawMessage `json:"ucp"`
		Status      string          `json:"status,omitempty"`
		Messages    []message       `json:"messages"`
		ContinueURL string          `json:"continue_url,omitempty"`
	}{a.member("error", nil), status, []message{m}, continueURL})
	return body
}

// member encodes a response's "ucp" member in the agreed release's shape.
func (a Agreement) member(status string, capabilities map[string]string) json.RawMessage {
	type entry struct {
		Name    string `json:"name,omitempty"`
		Version string `json:"version"`
	}
	list, byName := []entry{}, map[string][]entry{}
	for _, name := range slices.Sorted(maps.Keys(capabilities)) {
		list, byName[name] = append(list, entry{name, capabilities[name]}), []entry{{Version: capabilities[name]}}
	}
	member := struct {
		Version      string `json:"version"`
		Status       string `json:"status,omitempty"`
		Capabilities any    `json:"capabilities"`
	}{a.Version, status, byName}
	if a.Version < registryRelease {
		member.Capabilities = list
	}
	data, _ := json.Marshal(member) // strings always encode
	return data
}
