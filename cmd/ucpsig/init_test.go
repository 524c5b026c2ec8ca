package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// aroundInit runs each set of printed lines in turn, and prints the profile that it serves.
const aroundInit = `package main

import (
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/ucpsig/ucpsig"
	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

func main() {
	for _, lines := range []func(){%s} {
		http.DefaultServeMux = http.NewServeMux()
		lines()
		w := httptest.NewRecorder()
		http.DefaultServeMux.ServeHTTP(w, httptest.NewRequest("GET", "/.well-known/ucp", nil))
		os.Stdout.Write(w.Body.Bytes())
	}
}
`

func TestInitPrintsGoThatRuns(t *testing.T) {
	var (
		functions string
		want      bytes.Buffer
	)
	for _, args := range [][]string{{"merchant"}, {"platform", "Agent.Example/.well-known/ucp"}, {"merchant", "http://localhost:8080/"}, {"platform", "http://[::1]"}} {
		dir := filepath.Join(t.TempDir(), "it's new")
		printed := tool(t, "", append([]string{"init", "--dir", dir}, args...)...).ok(t)
		Equal(t, "the secret is printed", strings.Contains(printed, strings.Split(read(filepath.Join(dir, args[0]+".pem")), "\n")[2]), false)
		functions += "func() {" + printed[strings.Index(printed, "\n\t"):] + "},"
		document := filepath.Join(dir, args[0]+".json")
		NoError(t, json.Compact(&want, []byte(read(document))))
		tool(t, "", "check", "--allow-loopback", "--role", args[0], document).ok(t)
	}
	program := filepath.Join(t.TempDir(), "main.go")
	NoError(t, os.WriteFile(program, fmt.Appendf(nil, aroundInit, functions), 0o600))
	Equal(t, "the profiles that are served", Run(t, Command(Root(), nil, "go", "run", program)), want.String())
}

func TestInitOverwritesNothing(t *testing.T) {
	for _, taken := range []string{"merchant.pem", "merchant.json"} {
		t.Chdir(t.TempDir())
		NoError(t, os.WriteFile(taken, []byte("mine"), 0o600))
		tool(t, "", "init", "merchant").fails(t, 2, taken+" exists")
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
