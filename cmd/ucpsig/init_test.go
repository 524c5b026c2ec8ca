package main

import (
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// aroundInit runs each set of printed lines in turn, and prints the profiles that it serves.
const aroundInit = `package main

import (
	"context"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var store = idempotency.NewMemoryStore(idempotency.MemoryConfig{})

func ownerOf(context.Context, ucpsig.Resource) (string, error) { return "", nil }

func main() {
	for _, lines := range []func(){%s} {
		http.DefaultServeMux = http.NewServeMux()
		lines()
		for _, path := range []string{"/.well-known/ucp", "/.well-known/ucp/2026-04-08"} {
			w := httptest.NewRecorder()
			http.DefaultServeMux.ServeHTTP(w, httptest.NewRequest("GET", path, nil))
			os.Stdout.WriteString(w.Body.String() + "\n")
		}
	}
}
`

func TestInitPrintsGoThatRuns(t *testing.T) {
	var functions, want, served string
	for _, args := range [][]string{{"merchant"}, {"platform", "Agent.Example/.well-known/ucp"}, {"merchant", "http://localhost:8080/"}, {"platform", "http://[::1]"}} {
		dir := filepath.Join(t.TempDir(), "it's new")
		printed := tool(t, "", append([]string{"init", "--dir", dir}, args...)...).ok(t)
		Equal(t, "the secret is printed", strings.Contains(printed, strings.Split(read(filepath.Join(dir, args[0]+".pem")), "\n")[2]), false)
		functions += "func() {" + printed[strings.Index(printed, "\n\t"):] + "},"
		document := filepath.Join(dir, args[0]+".json")
		keyID := Must(profile.Parse([]byte(read(document)))).Keys().Entries()[0].ID
		want += fmt.Sprintf("2026-08-25 %[1]s\n2026-04-08 %[1]s\n", keyID)
		tool(t, "", "check", "--allow-loopback", "--role", args[0], document).ok(t)
	}
	program := filepath.Join(t.TempDir(), "main.go")
	NoError(t, os.WriteFile(program, fmt.Appendf(nil, aroundInit, functions), 0o600))
	for line := range strings.Lines(Run(t, Command(Root(), nil, "go", "run", program))) {
		doc := Must(profile.Parse([]byte(line)))
		served += doc.Version() + " " + doc.Keys().Entries()[0].ID + "\n"
	}
	Equal(t, "the profiles that are served", served, want)
}

func TestInitWritesProgramsForEveryKindOfOrigin(t *testing.T) {
	for _, test := range []struct{ role, origin, listen string }{
		{"merchant", "", "localhost:8080"},
		{"merchant", "localhost:9000", "localhost:9000"},
		{"merchant", "http://shop.localhost", "localhost:80"},
		{"merchant", "shop.example", ":8080"},
		{"platform", "", "localhost:8081"},
		{"platform", "http://[::1]:9000", "[::1]:9000"},
		{"platform", "https://agent.example", ":8081"},
	} {
		dir := t.TempDir()
		args := append([]string{"init", "--program", "--dir", dir, test.role}, strings.Fields(test.origin)...)
		tool(t, "", args...).ok(t)
		isLocal := test.listen[0] != ':'
		settings := read(filepath.Join(dir, "main.go"))
		Contains(t, settings, "listen = "+strconv.Quote(test.listen))
		Contains(t, settings, fmt.Sprint("allowLoopback = ", isLocal))
		if test.role == "merchant" {
			Contains(t, settings, fmt.Sprint("pretendToCharge = ", isLocal))
		}
		setting := regexp.MustCompile(`(?m)^(package \w+|\t(origin|listen|allowLoopback|pretendToCharge) = .*)$`)
		for _, file := range programs[test.role] {
			source := read(filepath.Join(dir, filepath.Base(file.name)))
			Equal(t, "formatted", string(Must(format.Source([]byte(source)))), source)
			original := read(filepath.Join("starter", file.name))
			Equal(t, "all but the settings", setting.ReplaceAllString(source, ""), setting.ReplaceAllString(original, ""))
		}
	}
	tool(t, "", "init", "--program", "--dir", t.TempDir(), "merchant", `https://a"+b`).fails(t, 2, "no valid host")
}

func TestInitOverwritesNothing(t *testing.T) {
	for _, taken := range []string{"merchant.pem", "merchant.json", "main.go", "documents.go"} {
		t.Chdir(t.TempDir())
		NoError(t, os.WriteFile(taken, []byte("mine"), 0o600))
		tool(t, "", "init", "merchant", "--program").fails(t, 2, taken+" exists")
		Equal(t, "files", fmt.Sprint(Must(filepath.Glob("*")), read(taken)), "["+taken+"]mine")
	}
	tool(t, "", "init", "platform").ok(t)
	if runtime.GOOS != "windows" {
		Equal(t, "mode", Must(os.Stat("platform.pem")).Mode().Perm(), 0o600)
	}
	tool(t, "", "init", "buyer").fails(t, 2, "merchant or platform")
	tool(t, "", "init", "merchant", "http://shop.example").fails(t, 2, "must start with https://")
	tool(t, "", "init", "merchant", "shop.example/ucp").fails(t, 2, "only a scheme and one host")
}

func TestInitKeepsTheKeyAndTheDatabaseOutOfGit(t *testing.T) {
	need(t, "git")
	for _, before := range []string{"", "/mine", "/mine\r\n/merchant.pem\r\n"} {
		t.Chdir(t.TempDir())
		Run(t, Command("", nil, "git", "init"))
		if before != "" {
			NoError(t, os.WriteFile(".gitignore", []byte(before), 0o600))
		}
		tool(t, "", "init", "merchant").ok(t)
		tool(t, "", "init", "platform", "--dir", "agent").ok(t)
		for _, name := range []string{"merchant.db", "merchant.db-wal", "agent/platform.db"} {
			NoError(t, os.WriteFile(name, nil, 0o600))
		}
		added := Run(t, Command("", nil, "git", "ls-files", "--others", "--exclude-per-directory=.gitignore"))
		Equal(t, "what git would add", added, ".gitignore\nagent/.gitignore\nagent/platform.json\nmerchant.json\n")
		after := read(".gitignore")
		Equal(t, "the user's lines stay", strings.HasPrefix(after, before), true)
		Equal(t, "lines for the key", strings.Count(after, "/merchant.pem"), 1)
	}
}
