package profile

// This file writes an Agreement into responses, in the shape of the agreed release.

import (
	"encoding/json"
	"maps"
	"slices"
)

// UCP returns the value of the "ucp" member for a response to an operation of
// this capability. It holds the version, the capability if it is active, and
// the active capabilities that extend it, directly or through one another.
// Add any "payment_handlers" yourself.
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
	return a.encodeUCP("", relevant)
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
		UCP         json.RawMessage `json:"ucp"`
		Status      string          `json:"status,omitempty"`
		Messages    []message       `json:"messages"`
		ContinueURL string          `json:"continue_url,omitempty"`
	}
	m := message{
		Type: "error",
		Code: "capabilities_incompatible",
		Content: "This operation needs the capability " + capability +
			", and the two profiles do not list it in a common version.",
		Severity: "unrecoverable",
	}
	body := response{UCP: a.encodeUCP("error", nil), ContinueURL: continueURL}
	if a.Version < exactRelease {
		body.Status = "requires_escalation"
		m.Message = m.Content
		m.Severity = "requires_buyer_input"
	}
	body.Messages = []message{m}
	data, _ := json.Marshal(body) // strings always encode
	return data
}

// encodeUCP encodes a response's "ucp" member. capabilities has a version for each name.
func (a Agreement) encodeUCP(status string, capabilities map[string]string) json.RawMessage {
	member := struct {
		Version      string          `json:"version"`
		Status       string          `json:"status,omitempty"`
		Capabilities json.RawMessage `json:"capabilities"`
	}{Version: a.Version, Status: status}
	if a.Version < registryRelease {
		member.Capabilities = capabilityArray(capabilities)
	} else {
		member.Capabilities = capabilityRegistry(capabilities)
	}
	data, _ := json.Marshal(member) // strings always encode
	return data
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
