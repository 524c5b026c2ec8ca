package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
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
	Run(t, Command("", nil, "sh", "-ec", script))
}

// A wrapping puts the key in the file k, whose certificate is in c, into FILE.
type wrapping struct {
	script   string
	isPublic bool // whether only the key's public half goes in
}

// wrappings has the files for each row of the table in docs/keys.md.
var wrappings = map[string][]wrapping{
	"In base64": {
		{script: "base64 < k > FILE"},
		{script: "openssl pkey -in k -outform DER | base64 > FILE"},
	},
	"On one line, with `\\n` for each line end": {
		{script: `awk '{printf "%s\\n", $0}' k > FILE`},
		{script: `awk '{printf "%s\\r\\n", $0}' k > FILE`},
	},
	"`KEY` in a `.env` file": {
		{script: `printf 'PORT=80\nKEY="%s"\n' "$(awk '{printf "%s\\n", $0}' k)" > FILE`},
		{script: `printf 'export KEY="%s"\nPORT=80\n' "$(cat k)" > FILE`},
	},
	"`tls.key` in a Kubernetes Secret": {
		{script: `printf 'kind: Secret\ndata:\n  tls.key: %s\n' "$(openssl base64 -A -in k)" > FILE`},
	},
	"`private_key` in JSON": {
		{script: "jq -Rs '{private_key: .}' k > FILE"},
	},
	"Encrypted": {
		{script: "openssl pkcs8 -topk8 -in k -passout pass:secret -out FILE"},
		{script: "openssl pkcs8 -topk8 -in k -passout pass:secret -outform DER -out FILE"},
		{script: "openssl ec -aes128 -in k -passout pass:secret -out FILE"},
	},
	"In PKCS#12 (`.p12`, `.pfx`)": {
		{script: "openssl pkcs12 -export -inkey k -in c -passout pass:secret -out FILE"},
		{script: "openssl pkcs12 -export -legacy -inkey k -in c -passout pass:secret -out FILE"},
	},
	"In a Java keystore": {
		{script: "openssl pkcs12 -export -inkey k -in c -passout pass:secret -out p; keytool -importkeystore " +
			"-srckeystore p -srcstorepass secret -destkeystore FILE -deststoretype JKS -deststorepass secret"},
	},
	"An OpenSSH private key": {
		{script: "cp k FILE; ssh-keygen -p -N '' -f FILE"},
	},
	"An OpenSSH public key": {
		{script: "ssh-keygen -y -f k > FILE", isPublic: true},
	},
	"The public key of a certificate": {
		{script: "cp c FILE", isPublic: true},
		{script: "openssl x509 -in c -outform DER -out FILE", isPublic: true},
	},
}

func TestTheDocumentedCommandsUnwrapKeys(t *testing.T) {
	need(t, "sh", "awk", "base64", "jq", "keytool", "openssl", "ssh-keygen")
	rows := regexp.MustCompile("(?m)^\\| (.*?) \\| `(.*)` \\|$").FindAllStringSubmatch(Section(t, "docs/keys.md", "Key files"), -1)
	Equal(t, "rows", len(rows), len(wrappings))
	// A user would type the passwords when asked. In a table, a pipe is escaped.
	asTyped := strings.NewReplacer(`\|`, "|",
		"pkey -in", "pkey -passin pass:secret -in",
		"-nodes", "-nodes -passin pass:secret",
		"-importkeystore", "-importkeystore -srcstorepass secret -deststorepass secret")
	for _, row := range rows {
		form, command := row[1], row[2]
		Equal(t, form+" is tested", len(wrappings[form]) > 0, true)
		for _, w := range wrappings[form] {
			t.Run(form, func(t *testing.T) { checkUnwrapping(t, w, asTyped.Replace(command)) })
		}
	}
}

// checkUnwrapping checks that the tool refuses a wrapped key without printing it, and loads what command writes.
func checkUnwrapping(t *testing.T, w wrapping, command string) {
	t.Chdir(t.TempDir())
	tool(t, "", "keygen", "k").ok(t)
	sh(t, "openssl req -x509 -key k -subj /CN=a -out c; "+w.script)

	refusal := tool(t, "", "keys", "FILE")
	refusal.fails(t, 2, " first")
	for _, part := range regexp.MustCompile(`[\w+/-]{24}`).FindAllString(read("FILE"), -1) {
		Equal(t, "the file's content is printed", strings.Contains(refusal.stdout+refusal.stderr, part), false)
	}

	sh(t, "umask 077; "+command)
	Equal(t, "key", tool(t, "", "keys", "key.pem").ok(t), tool(t, "", "keys", "k").ok(t))
	if !w.isPublic {
		party{key: "key.pem"}.sign(t, "GET / HTTP/1.1\nHost: shop.example\n")
	}
}

func TestKeysFromOpenSSL(t *testing.T) {
	need(t, "sh", "openssl")
	t.Chdir(t.TempDir())
	sh(t, "openssl ecparam -genkey -name prime256v1 -out k")
	want := tool(t, "", "keys", "k").ok(t)
	for _, command := range []string{"ec -in k -outform DER", "pkcs8 -topk8 -nocrypt -in k -outform DER", "pkey -in k -pubout -outform DER"} {
		sh(t, "openssl "+command+" -out made")
		Equal(t, command, tool(t, "", "keys", "made").ok(t), want)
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
