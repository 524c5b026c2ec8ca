package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var keygenCommand = command{
	name:    "keygen",
	args:    "FILE",
	minArgs: 1,
	maxArgs: 1,
	summary: "Write a new private key to FILE, and print its public JWK.",
	details: "FILE gets mode 0600, and is never overwritten.",
	example: "ucpsig keygen agent.pem",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		alg := flags.String("alg", "ES256", "ES256, ES384 or Ed25519")
		kid := flags.String("kid", "",
			"the key's ID (default: its thumbprint); implies --jwk, since PEM cannot hold one")
		asJWK := flags.Bool("jwk", false, "write a private JWK and not PKCS#8 PEM")
		return func(args []string) error { return c.keygen(args[0], *alg, *kid, *asJWK || *kid != "") }
	},
}

var algorithms = map[string]jwk.Algorithm{
	"es256":   jwk.ES256,
	"es384":   jwk.ES384,
	"ed25519": jwk.Ed25519,
	"eddsa":   jwk.Ed25519,
}

func (c *cli) keygen(path, alg, kid string, asJWK bool) error {
	if path == "-" {
		return errors.New("name a file: a private key is never printed")
	}
	algorithm, ok := algorithms[strings.ToLower(alg)]
	if !ok {
		return fmt.Errorf("--alg %q is not ES256, ES384 or Ed25519", alg)
	}
	key, err := jwk.Generate(algorithm)
	if err != nil {
		return err
	}
	if kid != "" {
		key, err = key.WithID(kid)
		if err != nil {
			return err
		}
	}
	export := key.ExportPEM
	if asJWK {
		export = key.ExportJWK
	}
	secret, err := export()
	if err != nil {
		return err
	}
	if err := createFile(path, secret, 0o600); err != nil {
		return err
	}
	return c.writeJSON(key.Public())
}

// createFile writes a whole new file, or nothing.
func createFile(path string, data []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode) //nolint:gosec // the user names it
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is never overwritten; choose another name or folder", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = errors.Join(err, file.Sync())
	err = errors.Join(err, file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path)) // half a file would block the next try
	}
	return nil
}

var keysCommand = command{
	name:    "keys",
	args:    "KEYFILE...",
	minArgs: 1,
	maxArgs: math.MaxInt,
	summary: "Print the public keys[] for key files, or a profile with them put in.",
	details: "The files may hold private or public keys, as PEM, DER, a JWK or a key set.\n" +
		"Only public halves are printed.",
	example: "ucpsig keys --profile profile.json new.pem old.pem > published.json",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		document := flags.String("profile", "", "print the profile in `FILE`, with its signing keys replaced by these")
		mirror := flags.Bool("mirror", false,
			`with --profile, also list them in "signing_keys", for verifiers on UCP 2026-04-08`)
		return func(args []string) error { return c.keys(args, *document, *mirror) }
	},
}

func (c *cli) keys(paths []string, documentPath string, mirror bool) error {
	var keys []jwk.PublicKey
	listed := map[string]bool{}
	for _, path := range paths {
		found, err := c.readPublicKeys(path)
		if err != nil {
			return err
		}
		for _, key := range found {
			if listed[key.ID()] {
				return fmt.Errorf("%s: an earlier key has the kid %q too", path, key.ID())
			}
			listed[key.ID()] = true
			keys = append(keys, key)
		}
	}
	if documentPath == "" {
		return c.writeJSON(keys)
	}
	return c.printProfileWith(keys, documentPath, mirror)
}

// printProfileWith prints a profile with its signing keys replaced, and names each key that it loses.
func (c *cli) printProfileWith(keys []jwk.PublicKey, documentPath string, mirror bool) error {
	document, err := c.readText(documentPath)
	if err != nil {
		return err
	}
	before, err := parseProfile(document)
	if err != nil {
		return fmt.Errorf("%s: %w", documentPath, err)
	}
	published, err := profile.NewHandler(profile.HandlerConfig{
		Document:          document,
		Keys:              keys,
		MirrorSigningKeys: mirror,
	})
	if err != nil {
		return err
	}
	after := published.Document()
	for _, old := range before.Keys().Entries() {
		if !slices.ContainsFunc(after.Keys().Entries(), func(e jwk.Entry) bool { return e.ID == old.ID }) {
			c.notef("key %q is no longer in the profile; name its file too to keep it", old.ID)
		}
	}
	return c.writeJSON(json.RawMessage(after.Raw()))
}
