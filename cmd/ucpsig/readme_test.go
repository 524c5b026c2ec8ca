package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TestWalkThrough runs the README's commands as they stand, in an empty folder.
func TestWalkThrough(t *testing.T) {
	need(t, "sh")
	bin, dir := t.TempDir(), t.TempDir()
	Run(t, Command(Root(), []string{"GOBIN=" + bin}, "go", "install", "./cmd/ucpsig"))
	env := []string{"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH")}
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
