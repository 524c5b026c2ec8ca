package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

// A throwaway is a platform that exists for one call. Its key is only ever in memory.
type throwaway struct {
	key        *jwk.PrivateKey
	profileURL string
	server     *http.Server
}

// newThrowaway serves, on loopback, a profile that fits the shop at url. Its caller closes the server.
func newThrowaway(ctx context.Context, url string, profiles *source) (*throwaway, error) {
	target, err := httpx.ParseURL(url)
	if err != nil || !httpx.IsLoopback(target.Hostname()) {
		return nil, errors.New("--throwaway needs a URL on this machine, such as http://localhost:8080/ucp/..., " +
			"because a shop fetches its caller's profile and no other host can reach one that is served here; " +
			`publish a profile from "ucpsig init platform" at an https URL, and give --key and --profile-url`)
	}
	shopURL := target.Scheme + "://" + target.Host + profile.WellKnownPath
	shop, err := profiles.Profile(ctx, shopURL, "")
	if err != nil {
		err = fmt.Errorf("nothing was sent: --throwaway reads the shop's profile at %s: %w", shopURL, err)
		return nil, failure{err}
	}
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return nil, err
	}
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document: platformFor(shop),
		Keys:     []jwk.PublicKey{key.Public()},
	})
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	t := &throwaway{
		key: key,
		// The port may be used again, and the shop must not take this profile for a cached one.
		profileURL: "http://" + listener.Addr().String() + "/throwaway/" + key.ID(),
		server:     &http.Server{Handler: published, ReadTimeout: 10 * time.Second},
	}
	go func() { _ = t.server.Serve(listener) }() // it ends when the server is closed
	return t, nil
}

// platformFor returns a platform's profile with a shop's release and capabilities. It leaves
// AP2 out, because nobody could issue a mandate with a key that is thrown away.
func platformFor(shop *profile.Document) []byte {
	top, _ := jsonobj.Parse(shop.Raw())
	offered := top.At("ucp", "capabilities")
	if offered == nil {
		offered = top.At("capabilities") // some early shops have no "ucp"
	}
	capabilities := platformEntries("", offered) // 2026-01-11 has one array
	if byName, err := jsonobj.Parse(offered); err == nil {
		var ours jsonobj.Object
		for _, member := range byName {
			ours = ours.With(member.Name, platformEntries(member.Name, member.Value))
		}
		capabilities = ours.Bytes()
	}
	ucp := jsonobj.Object{
		{Name: "version", Value: jsonobj.Quote(shop.Version())},
		{Name: "services", Value: json.RawMessage("{}")},
		{Name: "payment_handlers", Value: json.RawMessage("{}")},
	}
	return jsonobj.Object{{Name: "ucp", Value: ucp.With("capabilities", capabilities).Bytes()}}.Bytes()
}

// platformEntries turns an array of a shop's capability entries into a platform's, or nil if none is left.
func platformEntries(name string, array json.RawMessage) json.RawMessage {
	var ours []json.RawMessage
	for _, element := range jsonobj.Elements(array) {
		entry, err := jsonobj.Parse(element)
		capability := name + entry.Text("name") // 2026-01-11 has the name in the entry
		if err != nil || strings.HasSuffix(capability, ".ap2_mandate") {
			continue
		}
		if entry.At("spec") == nil { // a platform must have one, and a shop need not
			entry = entry.With("spec", entry.At("schema"))
		}
		ours = append(ours, entry.With("config", nil).Bytes())
	}
	if ours == nil {
		return nil
	}
	encoded, _ := json.Marshal(ours) // each is valid JSON
	return encoded
}
