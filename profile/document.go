package profile

import (
	"bytes"
	"encoding/json"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

const (
	defaultMaxKeys  = 64
	orderCapability = "dev.ucp.shopping.order"
	keysRelease     = "2026-08-25" // the first whose verifiers read "keys"
)

// A Document is a parsed profile. It is immutable, and a nil one is empty.
//
// Only what signing needs is read, since the rest changes shape between UCP
// releases. Decode [Document.Raw] for capabilities and payment handlers.
type Document struct {
	raw, version, webhookURL string
	keys                     jwk.Set
}

// Parse reads a profile of at most 256 KiB and 64 keys, ignoring a byte-order
// mark. Errors wrap [ErrMalformed]. An unusable key is not an error; see [jwk.Set].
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
	ucp, err := jsonobj.Parse(top.At("ucp"))
	if err != nil {
		return nil, fail(ErrMalformed, `the profile needs one "ucp" object at its top level`)
	}
	doc := &Document{raw: string(data), version: ucp.Text("version"), webhookURL: webhookURL(ucp)}
	if doc.version == "" {
		return nil, fail(ErrMalformed, `the profile has no "ucp.version" string`)
	}
	keys, err := keyList(top)
	if keys != nil {
		doc.keys, err = jwk.ParseSet(keys, maxKeys)
	}
	if err != nil {
		return nil, fail(ErrMalformed, "in the profile, %v", err)
	}
	return doc, nil
}

// keyList returns "keys" or, only if that is absent or null, "signing_keys". The
// two are never merged: removal from keys is how a key is revoked.
func keyList(top jsonobj.Object) (json.RawMessage, error) {
	if keys, err := top.Get("keys"); keys != nil || err != nil {
		return keys, err
	}
	return top.Get("signing_keys")
}

func webhookURL(ucp jsonobj.Object) string {
	var versions []json.RawMessage
	_ = json.Unmarshal(ucp.At("capabilities", orderCapability), &versions) // any other shape names none
	for _, version := range versions {
		capability, _ := jsonobj.Parse(version)
		if url, _ := jsonobj.String(capability.At("config", "webhook_url")); url != "" {
			return url
		}
	}
	return ""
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

// WebhookURL returns where the party wants order events, or "". A stranger
// wrote it and its query may be secret: give it to a webhook.Sender, which
// checks it, and keep it out of logs.
func (d *Document) WebhookURL() string { return d.orEmpty().webhookURL }

// size overestimates the memory that the document holds.
func (d *Document) size() int64 {
	if d == nil {
		return 0
	}
	size := len(d.raw) + len(d.version) + len(d.webhookURL)
	for _, e := range d.keys.Entries() {
		size += 512 + len(e.ID)
	}
	return int64(size + size/4) // the allocator rounds up
}
