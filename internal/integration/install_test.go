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

	for name, heading := range map[string]string{"merchant": "A merchant verifies calls", "agent": "An agent signs them"} {
		NoError(t, os.Mkdir(filepath.Join(user, name), 0o700))
		NoError(t, os.WriteFile(filepath.Join(user, name, "main.go"), []byte(Blocks(Section(t, "README.md", heading), "go")[0]), 0o600))
	}
	install := strings.ReplaceAll(Blocks(Section(t, "README.md", "Install"), "sh")[0], "/path/to/ucpsig", clone)
	Run(t, Command(user, env, "sh", "-ec", "go mod init example.com/shop\n"+install+"go build ./merchant ./agent"))
	Contains(t, Run(t, Command(user, env, filepath.Join(home, "ucpsig"), "keygen", "agent.pem")), `"kty": "EC"`)
}

func TestLibraryNamesNoDriverRouterOrPeer(t *testing.T) {
	for _, name := range []string{"pgx", "redis", "sqlite", "river", "go-chi", "gin-gonic", "labstack", "httpsign", "modelcontextprotocol"} {
		Equal(t, "go.mod names "+name, strings.Contains(Page("go.mod"), name), false)
	}
}
