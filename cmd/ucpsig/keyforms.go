package main

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ucpsig/ucpsig/jwk"
)

const maxWrapped = 64 << 10

// A conversion is the error for a key in a form that the library does not load.
// The tool does not load it either, or it would pass a file that then fails in
// the user's program. Its command holds nothing from the file but offsets.
type conversion struct{ path, form, command string }

func (c conversion) Error() string {
	return fmt.Sprintf("%s: the key is %s. This command converts it to a new file:", c.path, c.form)
}

// containers are the formats that another program must open. In a command, %[1]s
// is the file and %[2]s the new one.
var containers = []struct {
	mark          func(data []byte) bool
	form, command string
}{
	{isOldPKCS12, "in a PKCS#12 file (.p12 or .pfx) with an old cipher", "openssl pkcs12 -legacy -nocerts -nodes -in %[1]s > %[2]s"},
	{isPKCS12, "in a PKCS#12 file (.p12 or .pfx)", "openssl pkcs12 -nocerts -nodes -in %[1]s > %[2]s"},
	{
		func(data []byte) bool { return bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) }, "in a Java keystore (JKS), which must first become PKCS#12",
		"keytool -importkeystore -deststoretype PKCS12 -srckeystore %[1]s -destkeystore %[2]s",
	},
	{matches(`(?m)^-----BEGIN ENCRYPTED PRIVATE KEY-----\r?$|^Proc-Type: 4,ENCRYPTED`), "encrypted with a passphrase", "openssl pkey -in %[1]s > %[2]s"},
	{isEncryptedDER, "DER, encrypted with a passphrase", "openssl pkey -inform DER -in %[1]s > %[2]s"},
	{matches(`^\s*ecdsa-sha2-nistp\d+ AAAA`), "an OpenSSH public key line, which cannot sign", "ssh-keygen -e -m PKCS8 -f %[1]s > %[2]s"},
	// ssh-keygen exports no Ed25519 key before OpenSSH 9.6. The constants are DER's headers for one.
	{
		matches(`^\s*ssh-ed25519 AAAA`), "an OpenSSH public key line, which cannot sign",
		`{ echo MCowBQYDK2VwAyEA | base64 -d; grep -Eo 'AAAAC3[A-Za-z0-9+/]{62}' < %[1]s | base64 -d | tail -c 32; } > %[2]s`,
	},
	{ // unencrypted Ed25519, whose seed lies at a fixed offset
		matches(`BEGIN OPENSSH PRIVATE KEY-----\s+b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW`), "an OpenSSH private key",
		`{ echo MC4CAQAwBQYDK2VwBCIEIA== | base64 -d; grep -v OPENSSH < %[1]s | tr -d ' \r' | base64 -d | tail -c +162 | head -c 32; } > %[2]s`,
	},
	{matches(`(?m)^-----BEGIN OPENSSH PRIVATE KEY-----`), "an OpenSSH private key", `tr -d '\r' < %[1]s > %[2]s && ssh-keygen -p -N '' -m PKCS8 -f %[2]s`},
	{matches(`^\s*---- BEGIN SSH2 PUBLIC KEY`), "an SSH2 public key (RFC 4716), which must first become an OpenSSH line", "ssh-keygen -i -f %[1]s > %[2]s"},
}

// unusable are the forms that no one command turns into a key.
var unusable = []struct {
	mark   func(data []byte) bool
	advice string
}{
	{isBlank, "the file is empty"},
	{matches(`^\s*ssh-(rsa|dss) AAAA`), "this is an OpenSSH line with an RSA or DSA key, which UCP does not use; make a key with ucpsig keygen"},
	{matches(`^PuTTY-User-Key-File`), "this is a PuTTY key; export it from PuTTYgen as an OpenSSH key, and try that file"},
	{matches(`-----BEGIN PGP `), "this is a PGP key; make a key with ucpsig keygen"},
	{matches(`-----BEGIN (NEW )?CERTIFICATE REQUEST`), "this is a certificate request; give the key file that it was made from"},
	{
		matches(`^\s*((0x)?[[:xdigit:]]{64,}|[\w+/-]{43}=?|[\w+/-]{86}(==)?)\s*$`),
		"this is a bare value in hex or base64, which does not say what kind of key it is; export the key again as PEM or as a JWK",
	},
}

func matches(pattern string) func([]byte) bool { return regexp.MustCompile(pattern).Match }

// hasOID looks for an object identifier under 1.2.840.113549.1, the PKCS standards.
func hasOID(data []byte, rest string) bool {
	return bytes.Contains(data, []byte("\x2a\x86\x48\x86\xf7\x0d\x01"+rest))
}

func isPKCS12(data []byte) bool {
	start := data[:min(len(data), 32)]
	return bytes.Contains(start, []byte("\x02\x01\x03\x30")) && hasOID(start, "\x07\x01")
}

func isOldPKCS12(data []byte) bool { return isPKCS12(data) && hasOID(data, "\x0c\x01\x06") } // 40-bit RC2

func isEncryptedDER(data []byte) bool { return hasOID(data[:min(len(data), 20)], "\x05\x0d") } // PBES2

// explainForm names the form of a key that did not load, or returns nil. With
// unknown, the library recognised nothing in the file.
func explainForm(path string, data []byte, unknown bool) error {
	in, out := shellNames(path)
	convert := func(form, command string) error {
		// The new file is for its owner alone, and replaces no other.
		return conversion{path, form, "(umask 077; set -C; " + command + ")"}
	}
	for _, c := range containers {
		if c.mark(data) {
			return convert(c.form, fmt.Sprintf(c.command, in, out))
		}
	}
	if !unknown {
		return nil
	}
	source := "cat " + in
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		data, source = decodeText(data), "iconv -f UTF-16 -t UTF-8 "+in
	}
	if w, found := findWrapped(data); found {
		if !isBlank(data[:w.start]) || !isBlank(data[w.end:]) {
			source += fmt.Sprintf(" | tail -c +%d | head -c %d", w.start+1, w.end-w.start)
		}
		return convert(w.form+surroundings(data, w.start), source+w.filter+" > "+out)
	}
	if _, err := x509.ParseCertificate(data); err == nil || bytes.Contains(data, []byte("-----BEGIN CERTIFICATE-----")) {
		return convert("a public key in a certificate", fmt.Sprintf("openssl x509 -pubkey -noout -in %s > %s", in, out))
	}
	for _, u := range unusable {
		if u.mark(data) {
			return fmt.Errorf("%s: %s", path, u.advice)
		}
	}
	return nil
}

// shellNames quotes a file's name and that of a new file beside it, so that
// neither a shell nor a program takes any of it for syntax or an option.
func shellNames(path string) (in, out string) {
	if path == "-" || printable(path) != path {
		path = "FILE"
	} else if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return shellQuote(path), shellQuote(path + ".key")
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

func shellQuote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

func isBlank(data []byte) bool { return len(bytes.TrimSpace(data)) == 0 }

var (
	escapedCR   = regexp.MustCompile(`\\+r`)
	escapedLF   = regexp.MustCompile(`\\+n`)
	notBase64   = regexp.MustCompile(`[^A-Za-z0-9+/]`)
	pemSpan     = regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]+ KEY-----.*?-----END [A-Z ]+ KEY-----)`)
	pemInside   = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]+ KEY-----(.*?)-----END`)
	jwkSpan     = regexp.MustCompile(`(\{[^{}]*"kty[^{}]*\})`)
	base64Lines = regexp.MustCompile(`((?:[\w+/-]{60,}[ \t]*\r?\n[ \t]*)*[\w+/-]+={0,2})`)
	base64Word  = regexp.MustCompile(`([\w+/-]{40,}={0,2})`)
)

// A wrapped key lies at data[start:end], and filter is the end of a pipeline that decodes it.
type wrapped struct {
	start, end   int
	form, filter string
}

// findWrapped tries each way to write a key inside other text, and prefers a
// private key to a public one.
func findWrapped(data []byte) (best wrapped, found bool) {
	for _, way := range []struct {
		span   *regexp.Regexp
		decode func(text []byte) (key []byte, form, filter string)
	}{{pemSpan, unescapePEM}, {pemInside, flatPEM}, {jwkSpan, unescapeJWK}, {base64Word, unbase64}, {base64Lines, unbase64}} {
		for _, at := range way.span.FindAllSubmatchIndex(data, -1) {
			key, form, filter := way.decode(data[at[2]:at[3]])
			w := wrapped{at[2], at[3], form, filter}
			if _, err := jwk.ParsePrivate(key); err == nil || isPKCS12(key) {
				return w, true
			}
			if _, err := publicHalf(key); !found && (err == nil || errors.Is(err, jwk.ErrUnsupported) || pemSpan.Match(key) && way.span != pemSpan) {
				best, found = w, true
			}
		}
	}
	return best, found
}

func unescapePEM(text []byte) (key []byte, form, filter string) {
	if !escapedLF.Match(text) {
		return text, "PEM", ""
	}
	return escapedLF.ReplaceAll(escapedCR.ReplaceAll(text, nil), []byte("\n")),
		`PEM on one line, with a literal \n for each line end`, ` | awk '{gsub(/\\+r/, ""); gsub(/\\+n/, "\n"); print}'`
}

func flatPEM(text []byte) (key []byte, form, filter string) {
	key, _, _ = unbase64(escapedLF.ReplaceAll(escapedCR.ReplaceAll(text, nil), nil))
	return key, "PEM whose lines were joined or quoted", ` | sed 's/\\[rn]//g' | tr -cd 'A-Za-z0-9+/=' | base64 -d`
}

func unescapeJWK(text []byte) (key []byte, form, filter string) {
	if !bytes.Contains(text, []byte(`\"kty`)) {
		return text, "a JWK", ""
	}
	return bytes.ReplaceAll(escapedLF.ReplaceAll(escapedCR.ReplaceAll(text, nil), nil), []byte(`\`), nil),
		"a JWK with escaped quotes", ` | sed 's/\\[rn]//g' | tr -d '\\'`
}

func unbase64(text []byte) (key []byte, form, filter string) {
	digits := notBase64.ReplaceAllString(strings.NewReplacer("-", "+", "_", "/").Replace(string(text)), "")
	key, _ = base64.RawStdEncoding.DecodeString(digits) // what is no key is passed over
	if bytes.ContainsAny(text, "-_") {
		filter = ` | tr '_-' '/+'`
	}
	filter += ` | tr -d ' \t\r\n'`
	if missing := -len(digits) & 3; missing > 0 && !bytes.HasSuffix(text, []byte("=")) {
		filter += fmt.Sprintf(` | sed 's/$/%s/'`, "==="[:missing])
	}
	return key, "encoded in base64", filter + " | base64 -d"
}

var (
	secretKind = regexp.MustCompile(`\bkind"?: *"?Secret\b`)
	assignment = regexp.MustCompile(`^(?:\x{feff})?\s*(?:export +)?[\w.]+ *= *["']?$`)
)

// surroundings says what the key at an offset stands in.
func surroundings(data []byte, start int) string {
	before := data[:start]
	line := 1 + bytes.Count(before, []byte("\n"))
	switch {
	case secretKind.Match(data):
		return fmt.Sprintf(", in a Kubernetes Secret (line %d)", line)
	case assignment.Match(before[bytes.LastIndexByte(before, '\n')+1:]):
		return fmt.Sprintf(", as a variable's value in a .env file (line %d)", line)
	case len(bytes.Trim(before, "\ufeff \t\r\n\"'")) > 0 && !bytes.HasPrefix(bytes.TrimSpace(before), []byte("-----")):
		return fmt.Sprintf(", inside other text such as JSON or YAML (line %d)", line)
	}
	return ""
}
