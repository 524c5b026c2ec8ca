// Command ucpsig makes keys and profiles, signs and sends UCP messages, says why a signature
// fails, checks saved AP2 mandates, audits profiles, and prints the SQL for the library's
// tables. Run "ucpsig --help" for its commands.
//
// It exits 0 for yes, 1 for no, and 2 for bad usage or unreadable input.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// errNo ends a command that has printed its negative answer already.
var errNo = errors.New("no")

// A failure is a negative answer that is still to be printed, as opposed to bad usage.
type failure struct{ error }

type command struct {
	name    string
	args    string // as the usage line shows them
	minArgs int
	maxArgs int
	summary string // one line, for the list of commands
	details string // the rest of the command's own help
	example string

	// setup declares the flags, and returns what to run once they are parsed.
	setup func(c *cli, flags *pflag.FlagSet) func(args []string) error
}

var commands = []command{
	initCommand, keygenCommand, keysCommand, signCommand, sendCommand, verifyCommand, checkCommand, schemaCommand,
}

// A cli is one run of the tool.
type cli struct {
	ctx            context.Context
	stdin          io.Reader // nil once it has been read
	stdout, stderr io.Writer
	terminal       bool // whether stdout is a terminal
}

func main() {
	c := &cli{
		ctx:      context.Background(),
		stdin:    os.Stdin,
		stdout:   os.Stdout,
		stderr:   os.Stderr,
		terminal: isTerminal(os.Stdout),
	}
	os.Exit(c.run(os.Args[1:]))
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// run runs one command, and returns the exit status.
func (c *cli) run(args []string) int {
	err := c.dispatch(args)
	if err == nil {
		return 0
	}
	if errors.Is(err, errNo) {
		return 1
	}
	c.notef("%v", err)
	if _, ok := errors.AsType[failure](err); ok {
		return 1
	}
	return 2
}

func (c *cli) dispatch(args []string) error {
	if len(args) == 0 {
		_, _ = io.WriteString(c.stderr, overview())
		return errors.New("name a command")
	}
	if slices.Contains([]string{"help", "--help", "-h"}, args[0]) {
		if len(args) == 1 {
			return c.write([]byte(overview()))
		}
		args = []string{args[1], "--help"}
	}
	i := slices.IndexFunc(commands, func(cmd command) bool { return cmd.name == args[0] })
	if i < 0 {
		return fmt.Errorf("unknown command %q; see ucpsig --help", args[0])
	}
	cmd := commands[i]
	flags := pflag.NewFlagSet(cmd.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	run := cmd.setup(c, flags)
	err := flags.Parse(args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return c.write([]byte(cmd.help(flags)))
	case err != nil:
		return fmt.Errorf("%w; see ucpsig %s --help", err, cmd.name)
	case flags.NArg() < cmd.minArgs || flags.NArg() > cmd.maxArgs:
		return fmt.Errorf("usage: ucpsig %s [flags] %s", cmd.name, cmd.args)
	}
	return run(flags.Args())
}

func (cmd command) help(flags *pflag.FlagSet) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage: ucpsig %s [flags] %s\n\n%s\n\n%s\n\n", cmd.name, cmd.args, cmd.summary, cmd.details)
	if flags.HasFlags() {
		fmt.Fprintf(&b, "Flags:\n%s\n", flags.FlagUsagesWrapped(100))
	}
	fmt.Fprintf(&b, "Example:\n  %s\n", cmd.example)
	return b.String()
}

func overview() string {
	var b strings.Builder
	b.WriteString("Usage: ucpsig COMMAND [flags] [arguments]\n\nCommands:\n")
	for _, cmd := range commands {
		fmt.Fprintf(&b, "  %-7s %s\n", cmd.name, cmd.summary)
	}
	b.WriteString("\nEach has --help. A file named - is standard input.\n")
	b.WriteString("Exit status: 0 yes, 1 no, 2 bad usage or unreadable input.\n")
	return b.String()
}
