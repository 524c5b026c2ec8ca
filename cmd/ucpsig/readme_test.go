package main

import (
	"net/http"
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
	// A workspace needs no tidying; the integration tests follow the README in a plain module.
	Equal(t, "the second command", strings.HasPrefix(commands[1], "go mod tidy && go run . "), true)
	bin := t.TempDir()
	Run(t, Command(dir, nil, "go", "build", "-o", bin, "."))
	first := Command(dir, nil, filepath.Join(bin, "shop"))
	stop := StartUntil(t, first, os.Interrupt)
	Listening(t, shop)

	Contains(t, Run(t, Command(dir, env, "sh", "-ec", commands[2])), `"status":"incomplete"`)
	for _, release := range releases[1:] {
		tool(t, "", "check", "--allow-loopback", "http://"+shop+"/.well-known/ucp/"+release).ok(t)
	}
	bought := Run(t, Command(dir, env, "sh", "-ec", blocks[1]))
	Contains(t, bought, `is "completed"`)
	Contains(t, bought, `webhook reported the order "order_`)
	stop()
	Equal(t, "the shop's exit code after an interrupt", first.ProcessState.ExitCode(), 0)

	Start(t, Command(dir, nil, filepath.Join(bin, "shop")))
	Listening(t, shop)
	_, again, _ := strings.Cut(blocks[1], "\n")
	Equal(t, "the order of a second run", idOf("order", Run(t, Command(dir, env, "sh", "-ec", again))), idOf("order", bought))
	Equal(t, "orders", countOrders(t, openSQLite(t, filepath.Join(dir, "merchant.db"))), 1)
}

// TestTheThreeSmallExamples runs the programs that the README's first snippets link to.
func TestTheThreeSmallExamples(t *testing.T) {
	bin, verifier, receiver := t.TempDir(), FreeAddress(), FreeAddress()
	Run(t, Command(Root(), nil, "go", "build", "-o", bin, "./examples/verify", "./examples/sign", "./examples/webhooks"))
	Start(t, Command(bin, nil, "./verify", "-listen", verifier))
	Listening(t, verifier)
	Contains(t, Run(t, Command(bin, nil, "./sign", "-shop", "http://"+verifier)), `200 "hello, http://127.0.0.1:`)
	Equal(t, "unsigned", Must(http.Get("http://"+verifier+"/ucp/")).StatusCode, http.StatusUnauthorized)

	shop := newStarterShop(t)
	var events strings.Builder
	webhooks := Command(bin, nil, "./webhooks", "-listen", receiver, "-shop", shop.Origin)
	webhooks.Stdout = &events
	stop := Start(t, webhooks)
	Listening(t, receiver)
	send := func(order string) result {
		return tool(t, "", "send", "--key", filepath.Join(shop.dir, "merchant.pem"), "--profile-url", shop.Origin+"/.well-known/ucp",
			"-d", order, "http://"+receiver+"/webhooks/orders")
	}
	send(`{"id":"order_1"}`).ok(t)
	send(`{"id":"order_2"}`).fails(t, 1, "order_not_owned")
	stop()
	Equal(t, "events", events.String(), "order \"order_1\" is now `{\"id\":\"order_1\"}`\n")
}

// TestTheGuidesQuoteTheStarters checks each block that is marked with a file's name.
func TestTheGuidesQuoteTheStarters(t *testing.T) {
	unindented := strings.NewReplacer("\t", "").Replace
	for role, files := range programs {
		guide, checked := Page("docs/"+role+".md"), 0
		for _, file := range files {
			for _, quoted := range Blocks(guide, "go "+file.name) {
				Contains(t, unindented(read(filepath.Join("starter", file.name))), unindented(quoted))
				checked++
			}
		}
		Equal(t, role+": the guide has quotations", checked > 0, true)
		Equal(t, role+": quotations that were checked", checked, strings.Count(guide, "```go "))
	}
}
