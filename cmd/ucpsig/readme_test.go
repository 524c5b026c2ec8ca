package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// TestWalkThrough runs the README's commands as they stand, but on a free port
// and in a folder of their own.
func TestWalkThrough(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("the walk-through is written for sh")
	}
	dir, address := t.TempDir(), FreeAddress()
	env := []string{"GOBIN=" + dir, "PATH=" + dir + string(os.PathListSeparator) + os.Getenv("PATH")}
	script := strings.Join(Blocks(Section(t, "README.md", "Try the tool"), "sh"), "")
	script = strings.NewReplacer("127.0.0.1:8421", address, "\\\n", "").Replace(script)
	lines := strings.Split(strings.TrimSpace(script), "\n")
	var printed string
	for _, line := range lines[:len(lines)-1] {
		switch words := strings.Fields(line); {
		case strings.HasPrefix(line, "go install"):
			Run(t, Command(Root(), env, "go", words[1:]...))
		case strings.HasPrefix(line, "go run"): // which would outlive being killed
			Run(t, Command(Root(), env, "go", "install", words[2]))
			Start(t, Command(dir, env, filepath.Join(dir, "demo"), words[3:]...))
			Listening(t, address)
		default:
			printed += Run(t, Command(dir, env, "sh", "-c", line))
		}
	}
	Contains(t, printed, `"order_id":"order_1"`)
	diagnosis := Command(dir, env, "sh", "-c", lines[len(lines)-1])
	out, _ := diagnosis.CombinedOutput()
	Equal(t, "exit", diagnosis.ProcessState.ExitCode(), 1)
	Contains(t, string(out), "Cause:   body_reserialized")
}
