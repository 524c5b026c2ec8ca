package main

// People keep keys in many forms that the library does not load. The tool does not load
// them either, or it would pass a file that then fails in the user's program. It names the
// form, and prints a shell command that converts it. The user will run that command, so it
// must hold nothing from the file but offsets, and the file's name only in quotes.

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"regexp"
	"strings"
)

// maxExplained is the size of the largest file that is searched for a key.
const maxExplained = 64 << 10

// A conversion is the error for a key that one command can convert.
type conversion struct {
	path    string
	form    string
	command string
}

func newConversion(path, form, command string) conversion {
	// The new file is for its owner alone, and replaces no other.
	return conversion{path: path, form: form, command: "(umask 077; set -C; " + command + ")"}
}

func (c conversion) Error() string {
	return fmt.Sprintf("%s: the key is %s. This command converts it to a new file:", c.path, c.form)
}

// containers are the formats that another program must open. The first that is recognised
// counts. In a command, %[1]s is the file and %[2]s the new one.
var containers = []struct {
	recognise func(data []byte) bool
	form      string
	command   string
}{
	{
		recognise: isOldPKCS12,
		form:      "in a PKCS#12 file (.p12 or .pfx) with an old cipher",
		command:   "openssl pkcs12 -legacy -nocerts -nodes -in %[1]s > %[2]s",
	},
	{
		recognise: isPKCS12,
		form:      "in a PKCS#12 file (.p12 or .pfx)",
		command:   "openssl pkcs12 -nocerts -nodes -in %[1]s > %[2]s",
	},
	{
		recognise: isJavaKeystore,
		form:      "in a Java keystore (JKS), which must first become PKCS#12",
		command:   "keytool -importkeystore -deststoretype PKCS12 -srckeystore %[1]s -destkeystore %[2]s",
	},
	{
		recognise: matches(`(?m)^-----BEGIN ENCRYPTED PRIVATE KEY-----\r?$|^Proc-Type: 4,ENCRYPTED`),
		form:      "encrypted with a passphrase",
		command:   "openssl pkey -in %[1]s > %[2]s",
	},
	{
		recognise: isEncryptedDER,
		form:      "DER, encrypted with a passphrase",
		command:   "openssl pkey -inform DER -in %[1]s > %[2]s",
	},
	{
		recognise: matches(`^\s*ecdsa-sha2-nistp\d+ AAAA`),
		form:      "an OpenSSH public key line, which cannot sign",
		command:   "ssh-keygen -e -m PKCS8 -f %[1]s > %[2]s",
	},
	// ssh-keygen exports no Ed25519 key before OpenSSH 9.6. So the next two commands cut out
	// the key's 32 bytes, and put DER's header for such a key before them.
	{
		recognise: matches(`^\s*ssh-ed25519 AAAA`),
		form:      "an OpenSSH public key line, which cannot sign",
		command: `{ echo MCowBQYDK2VwAyEA | base64 -d; ` +
			`grep -Eo 'AAAAC3[A-Za-z0-9+/]{62}' < %[1]s | base64 -d | tail -c 32; } > %[2]s`,
	},
	{
		// This is an unencrypted Ed25519 key, whose seed lies at a fixed offset.
		recognise: matches(`BEGIN OPENSSH PRIVATE KEY-----\s+` +
			`b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW`),
		form: "an OpenSSH private key",
		command: `{ echo MC4CAQAwBQYDK2VwBCIEIA== | base64 -d; ` +
			`grep -v OPENSSH < %[1]s | tr -d ' \r' | base64 -d | tail -c +162 | head -c 32; } > %[2]s`,
	},
	{
		recognise: matches(`(?m)^-----BEGIN OPENSSH PRIVATE KEY-----`),
		form:      "an OpenSSH private key",
		command:   `tr -d '\r' < %[1]s > %[2]s && ssh-keygen -p -N '' -m PKCS8 -f %[2]s`,
	},
	{
		recognise: matches(`^\s*---- BEGIN SSH2 PUBLIC KEY`),
		form:      "an SSH2 public key (RFC 4716), which must first become an OpenSSH line",
		command:   "ssh-keygen -i -f %[1]s > %[2]s",
	},
}

// unusable are the forms that no one command turns into a key.
var unusable = []struct {
	recognise func(data []byte) bool
	advice    string
}{
	{
		recognise: isBlank,
		advice:    "the file is empty",
	},
	{
		recognise: matches(`^\s*ssh-(rsa|dss) AAAA`),
		advice: "this is an OpenSSH line with an RSA or DSA key, which UCP does not use; " +
			"make a key with ucpsig keygen",
	},
	{
		recognise: matches(`^PuTTY-User-Key-File`),
		advice:    "this is a PuTTY key; export it from PuTTYgen as an OpenSSH key, and try that file",
	},
	{
		recognise: matches(`-----BEGIN PGP `),
		advice:    "this is a PGP key; make a key with ucpsig keygen",
	},
	{
		recognise: matches(`-----BEGIN (NEW )?CERTIFICATE REQUEST`),
		advice:    "this is a certificate request; give the key file that it was made from",
	},
	{
		recognise: matches(`^\s*((0x)?[[:xdigit:]]{64,}|[\w+/-]{43}=?|[\w+/-]{86}(==)?)\s*$`),
		advice: "this is a bare value in hex or base64, which does not say what kind of key it is; " +
			"export the key again as PEM or as a JWK",
	},
}

func matches(pattern string) func([]byte) bool { return regexp.MustCompile(pattern).Match }

// These are object identifiers in DER, all under 1.2.840.113549.1, the PKCS standards.
const (
	oidPKCS      = "\x2a\x86\x48\x86\xf7\x0d\x01"
	oidPKCS7Data = oidPKCS + "\x07\x01"
	oid40BitRC2  = oidPKCS + "\x0c\x01\x06"
	oidPBES2     = oidPKCS + "\x05\x0d"
)

func isPKCS12(data []byte) bool {
	const version3 = "\x02\x01\x03\x30" // and the start of the sequence that follows it
	start := data[:min(len(data), 32)]
	return bytes.Contains(start, []byte(version3)) && bytes.Contains(start, []byte(oidPKCS7Data))
}

func isOldPKCS12(data []byte) bool {
	return isPKCS12(data) && bytes.Contains(data, []byte(oid40BitRC2))
}

func isEncryptedDER(data []byte) bool {
	return bytes.Contains(data[:min(len(data), 20)], []byte(oidPBES2))
}

func isJavaKeystore(data []byte) bool { return bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) }

func isUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
}

func isCertificate(data []byte) bool {
	_, err := x509.ParseCertificate(data)
	return err == nil || bytes.Contains(data, []byte("-----BEGIN CERTIFICATE-----"))
}

// explainContainer returns nil unless the file is in one of the containers.
func explainContainer(path string, data []byte) error {
	in, out := shellNames(path)
	for _, c := range containers {
		if c.recognise(data) {
			return newConversion(path, c.form, fmt.Sprintf(c.command, in, out))
		}
	}
	return nil
}

// explainUnknownForm names the form of a file in which the library recognised nothing, or returns nil.
func explainUnknownForm(path string, data []byte) error {
	in, out := shellNames(path)
	pipeline := "cat " + in
	if isUTF16(data) {
		data = decodeText(data)
		pipeline = "iconv -f UTF-16 -t UTF-8 " + in
	}
	if key, found := findEmbeddedKey(data); found {
		fillsFile := isBlank(data[:key.start]) && isBlank(data[key.end:])
		if !fillsFile {
			pipeline += fmt.Sprintf(" | tail -c +%d | head -c %d", key.start+1, key.end-key.start)
		}
		return newConversion(path, key.form+describeSurroundings(data, key.start), pipeline+key.filter+" > "+out)
	}
	if isCertificate(data) {
		command := fmt.Sprintf("openssl x509 -pubkey -noout -in %s > %s", in, out)
		return newConversion(path, "a public key in a certificate", command)
	}
	for _, u := range unusable {
		if u.recognise(data) {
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
