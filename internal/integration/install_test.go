package integration

import (
	"os"
	"path/filepath"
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
	firstCommand, _, _ := strings.Cut(Blocks(Section(t, "README.md", "A live request"), "sh")[0], "\n")
	env = append(env, "PATH="+home+string(os.PathListSeparator)+os.Getenv("PATH"))
	Contains(t, Run(t, Command(user, env, "sh", "-ec", install+firstCommand+"\ngo build .")), "Wrote main.go")
}

func TestTheFrontDoorsLinkNoDriverRouterOrPeer(t *testing.T) {
	linked := Run(t, Command(Root(), nil, "go", "list", "-deps", "."))
	for _, name := range []string{"pgx", "redis", "sqlite", "riverqueue", "go-chi", "gin-gonic", "labstack", "httpsign", "modelcontextprotocol", "opentelemetry", "mvdan"} {
		Equal(t, "they link "+name, strings.Contains(linked, name), false)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/ucpsig/ucpsig"
	imports := func(pattern string) []string {
		return strings.Fields(Run(t, Command(Root(), nil, "go", "list", "-f", `{{join .Imports " "}}`, pattern)))
	}
	for _, path := range imports("./internal/...") {
		Equal(t, "an internal package imports "+path, strings.HasPrefix(path, module) && !strings.Contains(path, "/internal/"), false)
	}
}
