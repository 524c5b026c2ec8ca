package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TestMain runs the tool if this binary was started under the tool's name, which saves linking it again.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "ucpsig" {
		main()
	}
	m.Run()
}

// toolOnPath returns an environment in which a shell finds ucpsig.
func toolOnPath(t *testing.T) []string {
	bin := t.TempDir()
	NoError(t, os.Symlink(Must(os.Executable()), filepath.Join(bin, "ucpsig")))
	return []string{"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH")}
}

// TestWalkThrough runs the README's commands as they stand, in an empty folder.
func TestWalkThrough(t *testing.T) {
	need(t, "sh")
	dir := t.TempDir()
	env := toolOnPath(t)
	blocks := Blocks(Section(t, "README.md", "Try the tool"), "sh")
	Equal(t, "five commands or fewer, with the one that installs the tool", strings.Count(blocks[0], "\n")+1 <= 5, true)
	Contains(t, Run(t, Command(dir, env, "sh", "-ec", blocks[0])), "Result:  verified")

	diagnosis := Command(dir, env, "sh", "-ec", blocks[1])
	out, _ := diagnosis.CombinedOutput()
	Equal(t, "exit", diagnosis.ProcessState.ExitCode(), 1)
	Contains(t, string(out), "Cause:   path_trailing_slash")
}

// TestSendToTheDemo calls the demo merchant, which hosts the caller's profile too.
func TestSendToTheDemo(t *testing.T) {
	dir, address := t.TempDir(), FreeAddress()
	Run(t, Command(Root(), []string{"GOBIN=" + dir}, "go", "install", "./examples/demo"))
	tool(t, "", "init", "platform", "http://"+address, "--dir", dir).ok(t)
	Start(t, Command(dir, nil, filepath.Join(dir, "demo"), "-serve", address, "-publish", "platform.json"))
	Listening(t, address)
	Contains(t, tool(t, "", "send", "--key", filepath.Join(dir, "platform.pem"), "--profile-url", "http://"+address+"/agent.json",
		"-d", `{"quantity":1}`, "http://"+address+"/ucp/checkout-sessions").ok(t), `"order_id":"order_1"`)
}

// TestThreeCommandsReachALiveShop follows the README on free ports, in a module that uses this one.
func TestThreeCommandsReachALiveShop(t *testing.T) {
	need(t, "sh")
	dir := t.TempDir()
	env := toolOnPath(t)
	Run(t, Command(dir, nil, "go", "mod", "init", "example.com/shop"))
	Run(t, Command(dir, nil, "go", "work", "init", ".", Root()))

	shop := FreeAddress()
	ports := strings.NewReplacer("localhost:8080", shop, "localhost:8081", FreeAddress())
	blocks := Blocks(ports.Replace(Section(t, "README.md", "A live request")), "sh")
	commands := strings.Split(strings.TrimSpace(blocks[0]), "\n")
	Equal(t, "commands", len(commands), 3)
	Run(t, Command(dir, env, "sh", "-ec", commands[0]))

	// Ending "go run" would leave its child running, so the test starts the same program itself.
	Equal(t, "the second command", strings.HasPrefix(commands[1], "go run . "), true)
	bin := t.TempDir()
	Run(t, Command(dir, nil, "go", "build", "-o", bin, "."))
	Start(t, Command(dir, nil, filepath.Join(bin, "shop")))
	Listening(t, shop)

	Contains(t, Run(t, Command(dir, env, "sh", "-ec", commands[2])), `"status":"incomplete","ucp":{"version":"2026-08-25"`)
	Contains(t, Run(t, Command(dir, env, "sh", "-ec", blocks[1])), "on UCP 2026-08-25, the shop answered 201")
	tool(t, "", "check", "--allow-loopback", "http://"+shop+"/.well-known/ucp/2026-04-08").ok(t)
}
