package profile

// This file writes an Agreement into responses, in the shape of the agreed release.

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// paidCapabilities are those whose responses must list the business's payment handlers.
var paidCapabilities = []string{"dev.ucp.shopping.checkout", "dev.ucp.food.checkout", "dev.ucp.lodging.booking"}

// UCP returns the value of the "ucp" member for a response to an operation of
// this capability. It holds the version, the capability if it is active, and
// the active capabilities that extend it, directly or through one another.
//
// For a checkout or a booking it also holds the "payment_handlers" of the Business
// profile. Release 2026-01-11 has no such member, so there put the handlers in the
// checkout's own "payment".
func (a Agreement) UCP(capability string) json.RawMessage {
	extensions := a.extensions()
	relevant := map[string]string{}
	queue := []string{capability}
	for len(queue) > 0 {
		name := queue[0]
		queue = queue[1:]
		version := a.Capabilities[name]
		if version == "" || relevant[name] != "" {
			continue // it is inactive, or was reached through another parent
		}
		relevant[name] = version
		queue = append(queue, extensions[name]...)
	}
	member := a.newUCP(relevant)
	if a.Version >= registryRelease && slices.Contains(paidCapabilities, capability) {
		member.PaymentHandlers = json.RawMessage(cmp.Or(a.Business.orEmpty().handlers, "{}"))
	}
	data, _ := json.Marshal(member) // Parse has checked the handlers
	return data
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
	type response struct {
		UCP         responseUCP `json:"ucp"`
		Status      string      `json:"status,omitempty"`
		Messages    []message   `json:"messages"`
		ContinueURL string      `json:"continue_url,omitempty"`
	}
	m := message{
		Type: "error",
		Code: "capabilities_incompatible",
		Content: "This operation needs the capability " + capability +
			", and the two profiles do not list it in a common version.",
		Severity: "unrecoverable",
	}
	body := response{UCP: a.newUCP(nil), ContinueURL: continueURL}
	body.UCP.Status = "error"
	if a.Version < exactRelease {
		body.Status = "requires_escalation"
		m.Message = m.Content
		m.Severity = "requires_buyer_input"
	}
	body.Messages = []message{m}
	data, _ := json.Marshal(body) // strings always encode
	return data
}

// A responseUCP is the "ucp" member of a response.
type responseUCP struct {
	Version         string          `json:"version"`
	Status          string          `json:"status,omitempty"`
	Capabilities    json.RawMessage `json:"capabilities"`
	PaymentHandlers json.RawMessage `json:"payment_handlers,omitempty"`
}

// newUCP returns what the "ucp" of every response holds. capabilities has a version for each name.
func (a Agreement) newUCP(capabilities map[string]string) responseUCP {
	member := responseUCP{Version: a.Version}
	if a.Version < registryRelease {
		member.Capabilities = capabilityArray(capabilities)
	} else {
		member.Capabilities = capabilityRegistry(capabilities)
	}
	return member
}

// A capabilityEntry is one capability in a response.
type capabilityEntry struct {
	Name    string `json:"name,omitempty"`
	Version string `json:"version"`
}

// capabilityArray encodes capabilities as 2026-01-11 does, in one array.
func capabilityArray(capabilities map[string]string) json.RawMessage {
	list := []capabilityEntry{} // not nil, which would encode as null
	for _, name := range slices.Sorted(maps.Keys(capabilities)) {
		list = append(list, capabilityEntry{Name: name, Version: capabilities[name]})
	}
	data, _ := json.Marshal(list) // strings always encode
	return data
}

// capabilityRegistry encodes capabilities as the later releases do, in an array for each name.
func capabilityRegistry(capabilities map[string]string) json.RawMessage {
	byName := map[string][]capabilityEntry{}
	for name, version := range capabilities {
		byName[name] = []capabilityEntry{{Version: version}}
	}
	data, _ := json.Marshal(byName) // strings always encode
	return data
}
