package main

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

// need skips a test without its programs, except in CI.
func need(t *testing.T, programs ...string) {
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
	}
}

func sh(t *testing.T, script string) {
	t.Helper()
	Run(t, Command("", nil, "sh", "-c", script))
}

// hostile is a file name that a shell or a program could take for something else.
const hostile = "-a 'b' $(touch run) `touch run`;.txt"

// convert runs the command that the tool prints for a file in the current
// folder, and returns the key in the new file. typed are the command's prompts.
func convert(t *testing.T, content, form string, typed *strings.Replacer) jwk.PublicKey {
	t.Helper()
	t.Chdir(t.TempDir())
	NoError(t, os.WriteFile(hostile, []byte(content), 0o600))
	r := tool(t, "", "keys", "--", hostile)
	r.fails(t, 2, form)
	for _, secret := range regexp.MustCompile(`[\w+/-]{24}`).FindAllString(content, -1) {
		Equal(t, "the file's content is printed", strings.Contains(r.stderr, secret), false)
	}
	_, command, _ := strings.Cut(r.stderr, "\n")
	sh(t, typed.Replace(command))
	Equal(t, "files afterwards", len(Must(os.ReadDir("."))), 2)
	Equal(t, "mode", Must(os.Stat(hostile+".key")).Mode().Perm(), 0o600)
	Equal(t, "a second run overwrites", Command("", nil, "sh", "-c", typed.Replace(command)).Run() == nil, false)
	return decode[[]jwk.PublicKey](t, tool(t, "", "keys", "--", hostile+".key"))[0]
}

func TestKeysInsideText(t *testing.T) {
	need(t, "sh", "base64", "awk", "iconv")
	key, other := Must(jwk.Generate(jwk.ES256)), Must(jwk.Generate(jwk.ES256))
	text, private := string(Must(key.ExportPEM())), string(Must(key.ExportJWK()))
	block, _ := pem.Decode([]byte(text))
	b64 := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	quoted := func(s string) string { return string(Must(json.Marshal(s))) }
	folded := regexp.MustCompile(`.{1,76}`).ReplaceAllString(b64(text), "$0\r\n")
	public := b64(string(Must(json.Marshal(other.Public()))))
	for i, test := range [][2]string{
		{b64(text), "base64"},
		{bom + folded, "base64"},
		{Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(folded)), "base64"},
		{b64(string(block.Bytes)), "base64"},
		{regexp.MustCompile(`-.*-\n`).ReplaceAllString(text, ""), "base64"},
		{base64.RawURLEncoding.EncodeToString([]byte(`{"note":"???>>>",` + private[1:])), "base64"},
		{strings.ReplaceAll(text, "\n", `\n`), `literal \n`},
		{strings.ReplaceAll(text, "\n", `\\r\\n`), `literal \n`},
		{strings.ReplaceAll(text, "\n", " "), "lines were joined"},
		{"# keys\r\nPUBLIC=" + public + "\r\nexport KEY=" + quoted(text) + "\r\nPORT=80\r\n", ".env file (line 3)"},
		{"A=1\nKEY=\"" + strings.TrimSpace(text) + "\"\n", ".env file (line 2)"},
		{"KEY=" + b64(text) + "\nNEXT=1\n", ".env"},
		{"KEY='" + private + "'\n", ".env"},
		{"KEY=" + quoted(private), ".env"},
		{"kind: Secret\ndata:\n  a.pub: " + public + "\n  tls.key: " + b64(text) + "\n", "Kubernetes Secret (line 4)"},
		{"kind: Secret\ndata:\n  key: |\n    " + strings.ReplaceAll(folded, "\r\n", "\n    ") + "\ntype: Opaque", "Kubernetes"},
		{fmt.Sprintf(`{"kind":"Secret","data":{"pub":%q,"key":%q}}`, public, b64(private)), "Kubernetes"},
		{`{"private_key":` + quoted(text) + "}", "inside other text"},
		{`{"private_key":` + strings.ReplaceAll(quoted(text), "/", `\/`) + "}", "inside other text"},
		{`{"signing":` + private + "}", "inside other text"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			Equal(t, "key", convert(t, test[0], test[1], strings.NewReplacer()).ID(), key.ID())
			Must(jwk.ParsePrivate([]byte(read(hostile + ".key"))))
		})
	}
	tool(t, b64(text), "keys", "-").fails(t, 2, "cat FILE |")
	tool(t, "A="+b64(strings.Repeat("no key ", 20)), "keys", "-").fails(t, 2, "neither a JWK")
	for content, form := range map[string]string{
		text + text: "found 2 keys", "\n": "empty", strings.Repeat("a1", 32): "hex", b64(strings.Repeat("s", 32)): "bare value", "ssh-rsa AAAAB3": "RSA",
		"PuTTY-User-Key-File-3: ssh-ed25519": "PuTTY", "-----BEGIN PGP PRIVATE KEY BLOCK-----": "PGP", "-----BEGIN CERTIFICATE REQUEST-----": "request",
	} {
		tool(t, content, "keys", "-").fails(t, 2, form)
	}
}

func TestKeysFromOpenSSL(t *testing.T) {
	need(t, "sh", "openssl")
	t.Chdir(t.TempDir())
	sh(t, "openssl ecparam -genkey -name prime256v1 -out k; openssl req -x509 -key k -subj /CN=a -out c")
	want, dir := tool(t, "", "keys", "k").ok(t), Must(os.Getwd())
	made := func(command string) string {
		sh(t, "cd "+shellQuote(dir)+"; openssl "+command+" -out made")
		return read(filepath.Join(dir, "made"))
	}
	for _, command := range []string{"ec -in k -outform DER", "pkcs8 -topk8 -nocrypt -in k -outform DER", "pkey -in k -pubout -outform DER"} {
		Equal(t, command, tool(t, made(command), "keys", "-").ok(t), want)
	}
	typed := strings.NewReplacer(" -in ", " -passin pass:word -in ")
	for command, form := range map[string]string{
		"pkcs12 -export -inkey k -in c -passout pass:word":         "PKCS#12",
		"pkcs12 -export -legacy -inkey k -in c -passout pass:word": "PKCS#12",
		"pkcs8 -topk8 -in k -passout pass:word":                    "encrypted",
		"pkcs8 -topk8 -in k -passout pass:word -outform DER":       "encrypted",
		"ec -aes128 -in k -passout pass:word":                      "encrypted",
		"x509 -in c":                                               "certificate",
		"x509 -in c -outform DER":                                  "certificate",
	} {
		Contains(t, want, convert(t, made(command), form, typed).ID())
	}
}

func TestKeysFromOpenSSH(t *testing.T) {
	need(t, "sh", "ssh-keygen", "base64")
	for _, kind := range []string{"ed25519", "ecdsa"} {
		t.Chdir(t.TempDir())
		sh(t, "ssh-keygen -q -N '' -C me -f id -t "+kind)
		private, public := read("id"), read("id.pub")
		want := Must(ssh.ParsePrivateKey([]byte(private))).PublicKey().Marshal()
		for _, content := range []string{private, public, strings.ReplaceAll(private, "\n", "\r\n")} {
			got := convert(t, content, "OpenSSH", strings.NewReplacer())
			Equal(t, kind, string(Must(ssh.NewPublicKey(got.Crypto())).Marshal()), string(want))
		}
	}
}

func TestKeySets(t *testing.T) {
	a, b := newParty(t, "--kid", "a"), newParty(t, "--kid", "b")
	want := tool(t, "", "keys", a.key, b.key).ok(t)
	set := file(t, `{"keys":[`+read(a.key)+`,{"kty":"RSA"},`+read(b.key)+"]}")
	for _, path := range []string{set, file(t, want), file(t, tool(t, emptyProfile, "keys", "--profile", "-", set).ok(t))} {
		Equal(t, "keys", tool(t, "", "keys", path).ok(t), want)
	}
	const request = "GET / HTTP/1.1\nHost: shop.example\n"
	b.verify(t, party{key: set}.sign(t, request, "--kid", "b")).ok(t)
	tool(t, request, "sign", "--key", set, "--profile-url", agentURL, "-").fails(t, 2, `one of ["a" "b"] with --kid`)
	tool(t, `[{"kty":"RSA"}]`, "keys", "-").fails(t, 2, "no key for signatures")
	tool(t, `[{"kty":"EC","crv":"P-256"}]`, "keys", "-").fails(t, 2, "key 1 of the key set")
}
