package main

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestKeygen(t *testing.T) {
	for alg, curve := range map[string]string{"ES256": "P-256", "es384": "P-384", "Ed25519": "Ed25519"} {
		path := filepath.Join(t.TempDir(), "key.pem")
		public := decode[map[string]string](t, tool(t, "", "keygen", "--alg", alg, path))
		Equal(t, "curve and secret", public["crv"]+public["d"], curve)
		Equal(t, "kid", decode[[]map[string]string](t, tool(t, "", "keys", path))[0]["kid"], public["kid"])
		if runtime.GOOS != "windows" {
			Equal(t, "mode", Must(os.Stat(path)).Mode().Perm(), 0o600)
		}
		before := read(path)
		tool(t, "", "keygen", path).fails(t, 2, "never overwritten")
		Equal(t, "the key file", read(path), before)
	}
	Contains(t, read(newParty(t, "--kid", "2026-q4").profile), `"kid": "2026-q4"`)
	tool(t, "", "keygen", "-").fails(t, 2, "never printed")
	tool(t, "", "keygen", "--alg", "RS256", "x").fails(t, 2, "not ES256")
}

func TestKeysReplacesAProfilesKeys(t *testing.T) {
	old, next := newParty(t, "--kid", "old"), newParty(t, "--kid", "next")
	r := tool(t, "", "keys", "--mirror", "--profile", old.profile, next.key)
	Contains(t, r.stderr, `key "old" is no longer in the profile`)
	Equal(t, "lists with the new key", strings.Count(r.ok(t), `"kid": "next"`), 2)
	Equal(t, "the old key or a secret is there", strings.Contains(r.stdout, `"old"`) || strings.Contains(r.stdout, `"d"`), false)
	tool(t, "", "keys", old.key, old.key).fails(t, 2, "an earlier key")
	public := tool(t, "", "keygen", filepath.Join(t.TempDir(), "k")).ok(t)
	tool(t, "", "sign", "--key", file(t, public), "--profile-url", agentURL, "-").fails(t, 2, "public")
}

func TestKeysTakesPublicFiles(t *testing.T) {
	p := newParty(t)
	want := tool(t, "", "keys", p.key)
	key := decode[[]jwk.PublicKey](t, want)[0]
	asPEM := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: Must(x509.MarshalPKIXPublicKey(key.Crypto()))})
	for _, public := range [][]byte{asPEM, Must(json.Marshal(key))} {
		Equal(t, "keys", tool(t, string(public), "keys", "-"), want)
	}
}

func TestKeyAndProfileFilesSavedInOtherWays(t *testing.T) {
	for _, p := range []party{newParty(t), newParty(t, "--jwk")} {
		signed := p.sign(t, "GET / HTTP/1.1\nHost: shop.example\n")
		for name, resave := range map[string]func(string) string{
			"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
			"byte-order mark": func(s string) string { return bom + s },
			"UTF-16": func(s string) string {
				return Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
			},
			"indented": func(s string) string { return "\n\n  " + strings.ReplaceAll(s, "\n", " \n\t") },
			"compact": func(s string) string {
				var out bytes.Buffer
				if json.Compact(&out, []byte(s)) != nil {
					return strings.TrimSpace(s)
				}
				return out.String()
			},
		} {
			other := party{file(t, resave(read(p.key))), file(t, resave(read(p.profile)))}
			Equal(t, name+": keys", tool(t, "", "keys", "--profile", other.profile, other.key), result{stdout: read(p.profile)})
			Equal(t, name+": verify", other.verify(t, signed), p.verify(t, signed))
			Equal(t, name+": check", tool(t, read(other.profile), "check", "-"), tool(t, read(p.profile), "check", "-"))
			p.verify(t, other.sign(t, signed)).ok(t)
		}
	}
}

func TestBrokenJSONFilesNameTheLine(t *testing.T) {
	p, broken := newParty(t), file(t, "\n{\n\"d\": \"secret\",\n}")
	for _, r := range []result{
		tool(t, "", "keys", broken),
		tool(t, "", "keys", "--profile", broken, p.key),
		tool(t, "", "check", broken),
		party{profile: broken}.verify(t, p.sign(t, "GET / HTTP/1.1\nHost: shop.example\n")),
	} {
		Contains(t, r.stdout+r.stderr, "not valid JSON, at line 4")
	}
}

func TestAProfileInAnotherEncodingIsNotPublishedGarbled(t *testing.T) {
	p := newParty(t)
	latin1 := strings.Replace(read(p.profile), "{", "{\"name\":\"Caf\xe9\",", 1)
	tool(t, latin1, "keys", "--profile", "-", p.key).fails(t, 2, "not UTF-8")
	tool(t, latin1, "check", "-").fails(t, 1, "not UTF-8")
}
