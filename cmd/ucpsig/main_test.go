package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

const (
	agentURL     = "https://agent.example/.well-known/ucp"
	emptyProfile = `{"ucp":{"version":"2026-08-25","services":{},"payment_handlers":{}}}`
	bom          = "\ufeff"
)

type result struct {
	exit           int
	stdout, stderr string
}

func runOn(t testing.TB, terminal bool, stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	c := &cli{ctx: t.Context(), stdin: strings.NewReader(stdin), stdout: &stdout, stderr: &stderr, terminal: terminal}
	exit := c.run(args)
	return result{exit: exit, stdout: stdout.String(), stderr: stderr.String()}
}

func tool(t testing.TB, stdin string, args ...string) result { return runOn(t, false, stdin, args...) }

// ok returns the output of a run that must succeed.
func (r result) ok(t testing.TB) string {
	t.Helper()
	if r.exit != 0 {
		t.Fatalf("exit %d\n%s%s", r.exit, r.stdout, r.stderr)
	}
	return r.stdout
}

func (r result) fails(t testing.TB, exit int, part string) {
	t.Helper()
	Equal(t, part+": exit", r.exit, exit)
	Contains(t, r.stdout+r.stderr, part)
}

func decode[T any](t testing.TB, r result) T {
	t.Helper()
	var v T
	if err := json.Unmarshal([]byte(r.stdout), &v); err != nil {
		t.Fatalf("%v: exit %d\n%s%s", err, r.exit, r.stdout, r.stderr)
	}
	return v
}

func file(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(path string) string { return string(Must(os.ReadFile(filepath.Clean(path)))) }

// A party has a key file and a profile file that publishes it.
type party struct{ key, profile string }

func newParty(t testing.TB, keygenFlags ...string) party {
	key := filepath.Join(t.TempDir(), "key")
	tool(t, "", append([]string{"keygen", key}, keygenFlags...)...).ok(t)
	return party{key, file(t, tool(t, emptyProfile, "keys", "--profile", "-", key).ok(t))}
}

func (p party) privateKey() *jwk.PrivateKey { return Must(jwk.ParsePrivate([]byte(read(p.key)))) }

func (p party) sign(t testing.TB, message string, flags ...string) string {
	return tool(t, message, append([]string{"sign", "--key", p.key, "--profile-url", agentURL, "-"}, flags...)...).ok(t)
}

func TestHelpAndUsage(t *testing.T) {
	for _, cmd := range commands {
		Contains(t, tool(t, "", "--help").ok(t), "\n  "+cmd.name)
		Contains(t, tool(t, "", cmd.name, "--help").ok(t), "Example:\n  ucpsig "+cmd.name)
		tool(t, "", cmd.name).fails(t, 2, "usage: ucpsig "+cmd.name)
		tool(t, "", cmd.name, "--nope", "x").fails(t, 2, "unknown flag")
	}
	tool(t, "").fails(t, 2, "name a command")
	tool(t, "", "frob").fails(t, 2, "unknown command")
	tool(t, "", "verify", filepath.Join(t.TempDir(), "absent")).fails(t, 2, "absent")
	tool(t, "GET / HTTP/1.1\n", "verify", "--profile", "-", "-").fails(t, 2, "only one file")
	tool(t, strings.Repeat("x", maxFile+1), "verify", "-").fails(t, 2, "larger than")
}

func TestNoControlCharacterReachesTheTerminal(t *testing.T) {
	p := newParty(t)
	const nasty, escaped = "\x1b[2J\u009b\u202e\x7f", `\u001b[2J\u009b\u202e\u007f\n`
	document := file(t, strings.Replace(read(p.profile), `"kid": "`, `"kid": "`+escaped, 1))
	signed := p.sign(t, "POST /p HTTP/1.1\nHost: shop.example\n\n"+nasty)
	for i, r := range []result{
		runOn(t, true, "", "check", document),
		runOn(t, true, "", "check", "--json", document),
		runOn(t, true, "", "keys", "--profile", document, p.key),
		runOn(t, true, nasty, "verify", "-"),
		runOn(t, true, "GET / HTTP/1.1\nHost: a\nX: "+nasty, "verify", "-"),
		runOn(t, true, strings.Replace(signed, "/p", "/\u009b\u202e", 1), "verify", "--profile", document, "-"),
		runOn(t, true, strings.Replace(signed, "application/json", "a\tb", 1), "verify", "--profile", document, "-"),
		runOn(t, true, signed, "sign", "--key", p.key, "--profile-url", agentURL, "-"),
	} {
		out := r.stdout + r.stderr
		Equal(t, fmt.Sprintf("run %d is silent or shows a control in %q", i, out),
			out == "" || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), false)
	}
}
