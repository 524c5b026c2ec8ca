package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TestInstallFromGit follows the README in an empty folder, with a git
// configuration and a module cache of its own.
func TestInstallFromGit(t *testing.T) {
	git, clone, user, home := program(t, "git"), t.TempDir(), t.TempDir(), t.TempDir()
	goEnv := func(name string) string { return strings.TrimSpace(Run(t, Command("", nil, "go", "env", name))) }
	env := []string{
		"GIT_CONFIG_GLOBAL=" + filepath.Join(home, "gitconfig"), "GOBIN=" + home, "GOMODCACHE=" + filepath.Join(home, "mod"),
		"GOPROXY=file://" + goEnv("GOMODCACHE") + "/cache/download," + goEnv("GOPROXY"), "GOFLAGS=-modcacherw -trimpath", "GOTOOLCHAIN=local",
	}
	// A commit of the files as they are now, whatever state the checkout is in.
	Run(t, Command(clone, env, git, "init", "--initial-branch=main"))
	Run(t, Command(clone, env, git, "--work-tree", Root(), "add", "--all"))
	Run(t, Command(clone, env, git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=test"))

	install := strings.ReplaceAll(Blocks(Section(t, "README.md", "Install"), "sh")[0], "/path/to/ucpsig", clone)
	live := Blocks(Section(t, "README.md", "A live request"), "sh")
	shop, _, _ := strings.Cut(live[0], "go run .")
	agent, _, _ := strings.Cut(live[1], "go run")
	env = append(env, "PATH="+home+string(os.PathListSeparator)+os.Getenv("PATH"))
	Contains(t, Run(t, Command(user, env, "sh", "-ec", install+shop+"go vet .\n"+agent+"go vet -C agent .")), "Wrote main.go")
}

func TestTheFrontDoorsLinkNoDriverRouterOrPeer(t *testing.T) {
	linked := Run(t, Command(Root(), nil, "go", "list", "-deps", "."))
	for _, name := range []string{"pgx", "redis", "sqlite", "riverqueue", "go-chi", "gin-gonic", "labstack", "httpsign", "modelcontextprotocol", "opentelemetry", "mvdan"} {
		Equal(t, "they link "+name, strings.Contains(linked, name), false)
	}
}

func TestTheToolLinksNoDriver(t *testing.T) {
	linked := Run(t, Command(Root(), nil, "go", "list", "-deps", "./cmd/ucpsig"))
	for _, name := range []string{"pgx", "redis", "sqlite"} {
		Equal(t, "it links "+name, strings.Contains(linked, name), false)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/ucpsig/ucpsig"
	layers := [][]string{
		{"/digest", "/jwk", "/signature/rfc9421"},
		{"/profile"},
		{"/signature"},
		{"/idempotency", "/internal/wire"},
		{"/webhook", "/signature/ap2", "/internal/purchase"},
		{"", "/webhook/outbox"},
	}
	for i, layer := range layers {
		for _, name := range layer {
			linked := strings.Fields(Run(t, Command(Root(), nil, "go", "list", "-deps", module+name)))
			for _, above := range slices.Concat(layers[i+1:]...) {
				Equal(t, module+name+" links "+module+above, slices.Contains(linked, module+above), false)
			}
		}
	}
}
