package capture

// A command that was copied for Windows' cmd is quoted twice. First ^ protects the next
// character from cmd, and then \ protects a quote from curl.

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	cmdQuoting = regexp.MustCompile(`^curl(?:\.exe)? +(?:\^"|"[^\n]*(?:\^\r?\n|\^\\\^"|""@))`)
	cmdCaret   = regexp.MustCompile(`(?s)\^\n?.|\n`)
	cmdWord    = regexp.MustCompile(`(?s)(?:"(?:\\.|""|[^"\\])*"|[^\s"])+`)
	cmdEscape  = regexp.MustCompile(`(?s)\\[\\"]|""|"`)
)

func readCmdCommands(data []byte) ([]*Message, error) {
	if len(data) > maxCommand {
		return nil, fmt.Errorf("the curl command is longer than %d bytes", maxCommand)
	}
	var messages []*Message
	for _, command := range splitCmdCommands(string(data)) {
		words := cmdWord.FindAllString(command, -1)
		if len(words) == 0 || !isCurl(words[0]) {
			continue
		}
		if len(messages) == maxMessages {
			return nil, errTooMany
		}
		var args []string
		for _, word := range words[1:] {
			args = append(args, unquoteCmdWord(word))
		}
		m := newCurlRequest(args)
		m.Doubt = "the command is quoted for Windows' cmd, which cannot hold every character; " +
			`use "Copy as cURL (bash)"`
		messages = append(messages, m)
	}
	return messages, nil
}

// splitCmdCommands removes the carets, and splits at each line end that none protects.
func splitCmdCommands(text string) []string {
	const endOfCommand = "\x00"
	text = strings.ReplaceAll(text, "\r\n", "\n")
	text = cmdCaret.ReplaceAllStringFunc(text, func(match string) string {
		if match == "\n" {
			return endOfCommand
		}
		return strings.TrimPrefix(match[1:], "\n")
	})
	return strings.Split(text, endOfCommand)
}

func unquoteCmdWord(word string) string {
	// Dropping the first byte leaves the character that was escaped, or nothing of a lone quote.
	dropFirst := func(match string) string { return match[1:] }
	return cmdEscape.ReplaceAllStringFunc(strings.TrimPrefix(word, `"`), dropFirst)
}
