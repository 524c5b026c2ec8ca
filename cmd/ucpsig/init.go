package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var initCommand = command{
	name: "init", args: "merchant|platform [ORIGIN]", minArgs: 1, maxArgs: 2,
	summary: "Write a new key and a valid profile, and print the Go that uses them.\n" +
		"ORIGIN is where the profile will be served. The files are named after the role, and nothing is overwritten.",
	example: "ucpsig init merchant https://shop.example",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		dir := flags.String("dir", ".", "write the files in this `FOLDER`")
		return func(args []string) error {
			role, err := parseRole(args[0])
			if err != nil {
				return err
			}
			s := starters[role]
			if len(args) > 1 {
				if !strings.Contains(args[1], "://") {
					args[1] = "https://" + args[1]
				}
				if s.origin, err = parseOrigin("the origin", strings.TrimSuffix(args[1], profile.WellKnownPath)); err != nil {
					return err
				}
			}
			return c.start(s, *dir)
		}
	},
}

func parseRole(name string) (profile.Role, error) {
	switch strings.ToLower(name) {
	case "merchant", "business":
		return profile.Business, nil
	case "platform", "agent":
		return profile.Platform, nil
	}
	return 0, fmt.Errorf("the role must be merchant or platform, and not %q", name)
}

// A starter is what init writes for one role. In members, %s is the origin. In
// code, the operands are the origin, the profile's URL and the two files.
type starter struct{ name, origin, members, code string }

const (
	starterProfile = `{"ucp":{"version":"2026-08-25",%s,"payment_handlers":{}}}`
	starterVersion = `"version":"2026-08-25",`
	checkoutEntry  = `"dev.ucp.shopping.checkout":[{` + starterVersion +
		`"spec":"https://ucp.dev/2026-08-25/specification/shopping/checkout","schema":"https://ucp.dev/2026-08-25/schemas/shopping/checkout.json"}]`
	orderEntry = `"dev.ucp.shopping.order":[{` + starterVersion +
		`"spec":"https://ucp.dev/2026-08-25/specification/shopping/order","schema":"https://ucp.dev/2026-08-25/schemas/shopping/order.json"`

	loadingCode = `	pem, err := os.ReadFile(%[3]q)
	if err != nil {
		log.Fatal(err)
	}
	key, err := jwk.ParsePrivate(pem)
	if err != nil {
		log.Fatal(err)
	}
	profileJSON, err := os.ReadFile(%[4]q)
	if err != nil {
		log.Fatal(err)
	}
`
)

var starters = map[profile.Role]starter{
	profile.Business: {
		"merchant", "https://shop.example",
		`"services":{"dev.ucp.shopping":[{` + starterVersion + `"transport":"rest","endpoint":"%s/ucp"}]},"capabilities":{` + checkoutEntry + "," + orderEntry + `}]}`,
		loadingCode + `	shop, err := ucpsig.NewMerchant(ucpsig.MerchantConfig{
		Origin:  %[1]q,
		Profile: profileJSON,
		Keys:    []*jwk.PrivateKey{key},
		// Memory serves one process. Replicas share a sqlstore or a redisstore.
		Store: idempotency.NewMemoryStore(idempotency.MemoryConfig{}),%[5]s
	})
	if err != nil {
		log.Fatal(err)
	}
	api := http.NewServeMux() // add your routes, such as "POST /ucp/checkout-sessions"
	http.Handle("GET /.well-known/ucp", shop.ProfileHandler())
	http.Handle("/ucp/", shop.REST(api))
`,
	},
	profile.Platform: {
		"platform", "https://agent.example",
		`"services":{},"capabilities":{` + checkoutEntry + "," + orderEntry + `,"config":{"webhook_url":"%s/webhooks/orders"}}]}`,
		loadingCode + `	agent, err := ucpsig.NewPlatform(ucpsig.PlatformConfig{
		ProfileURL: %[2]q,
		Profile:    profileJSON,
		Keys:       []*jwk.PrivateKey{key},%[5]s
	})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("GET /.well-known/ucp", agent.ProfileHandler())
	// Call a merchant through agent.Discover, and mount agent.Webhooks at POST /webhooks/orders.
`,
	},
}

func (c *cli) start(s starter, dir string) error {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return err
	}
	secret, err := key.ExportPEM()
	if err != nil {
		return err
	}
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document: fmt.Appendf(nil, starterProfile, fmt.Sprintf(s.members, s.origin)), Keys: []jwk.PublicKey{key.Public()},
	})
	if err != nil {
		return err
	}
	var document bytes.Buffer
	if err := json.Indent(&document, append(published.Document().Raw(), '\n'), "", "  "); err != nil {
		return err
	}
	keyPath, profilePath := filepath.Join(dir, s.name+".pem"), filepath.Join(dir, s.name+".json")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if err := createFile(profilePath, document.Bytes(), 0o644); err != nil {
		return err
	}
	if err := createFile(keyPath, secret, 0o600); err != nil {
		return errors.Join(err, os.Remove(profilePath)) // it publishes a key that was not kept
	}
	url, network := s.origin+profile.WellKnownPath, ""
	if u, _ := httpx.ParseURL(url); httpx.IsLoopback(u.Hostname()) {
		network = "\n\t\t// For local development only.\n\t\tNetwork: profile.Network{AllowLoopback: true},"
	}
	return c.write(fmt.Appendf(nil, "Wrote %s, a private key. Keep it out of version control.\nWrote %s, a profile with its public key, to be served at %s.\n\n"+
		"These lines use them, with the packages of github.com/ucpsig/ucpsig:\n\n%s",
		printable(keyPath), printable(profilePath), url, fmt.Sprintf(s.code, s.origin, url, keyPath, profilePath, network)))
}
