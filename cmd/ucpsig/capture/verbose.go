package capture

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
)

// curl writes its notes to standard error and the body to standard output. Saved
// together, a note or the progress meter can start in the middle of any line.
const (
	stamp      = `(?:\d\d:\d\d:\d\d\.\d{6} )?(?:\[[\dx]+-[\dx]+\] )?` // from --trace-time and --trace-ids
	meterTime  = ` +(?:[\d-]+:[\d-]{2}:[\d-]{2}|\d+d(?: \d+h)?)`
	meterState = `\r? {0,2}\d{1,3}(?: +[\d.]+[kMGT]?){7}(?:` + meterTime + `){3} [ \d.kMGT]{5}`
	barState   = `\r[ #]{20}[ #]*\d+\.\d%|[ #=O-]{40}[ #=O-]*\r` // from -#
	knownNote  = `\* (?:Connection #?\d|Closing connection|closing connection|shutting down|TLSv\d|old SSL|Leftovers|Excess |we are done|[Uu]pload completely|` +
		`We are completely|Found bundle|Re-using|Reusing|Can not multiplex|HTTP/\d stream|\[HTTP/\d\]|\[[A-Z-]+\] |no chunk|Ignoring the|abort upload)`
)

var (
	meterTitle    = regexp.MustCompile(`^% Total +% Received`)
	meter         = regexp.MustCompile(`(?:` + meterState + `|` + barState + `)+(?:\r?\n)?`)
	verboseLine   = regexp.MustCompile(`(?m)(?:^[ \t]*|[\d%] *)` + stamp + `(?:> [A-Z]+ \S+ HTTP/\d|< HTTP/[\d.]+ \d{3})`)
	verboseHead   = regexp.MustCompile(stamp + `(?:> [A-Z]+ \S+ HTTP/\d[\d.]*|< HTTP/[\d.]+ \d{3}[^\r\n]*)[ \t\r]*\n`)
	headLine      = regexp.MustCompile(`^[ \t]*` + stamp + `[<>](?: |$)`)
	knownNoise    = regexp.MustCompile(stamp + `(?:[{}] \[\d+ bytes data\]|[{}] \[data not shown\]|` + knownNote + `[^\n]*)[ \t\r]*(?:\n|$)`)
	anyNote       = regexp.MustCompile(`(?m)^` + stamp + `\*(?: [^\n]*)?\r?(?:\n|$)`)
	repeatedHeads = regexp.MustCompile(`^(?:HTTP/[\d.]+ \d{3}[^\n]*\n(?:[^\r\n]+\r?\n)*\r?\n)+`)
)

// readVerbose reads the output of curl -v.
func readVerbose(data []byte) ([]*Message, error) {
	data = meter.ReplaceAll(data, nil)
	starts := verboseHead.FindAllIndex(data, maxMessages+1)
	if len(starts) > maxMessages {
		return nil, errTooMany
	}
	var (
		messages []*Message
		request  *Message
	)
	for i, start := range starts {
		section := data[start[0]:]
		if i+1 < len(starts) {
			section = data[start[0]:starts[i+1][0]]
		}
		head, output := cutVerboseHead(section)
		m, _, err := parseHead(head)
		if err != nil {
			return nil, err
		}
		if m.Status == 0 {
			request = m
			m.lose("curl -v does not print a request's body")
		} else if m.Request = request; !m.bodyless() {
			m.setVerboseBody(output)
		}
		messages = append(messages, m)
	}
	if len(starts) > 0 {
		recoverBodies(messages, data[:starts[0][0]])
	}
	return messages, nil
}

// cutVerboseHead gathers the lines that start with > or <, up to an empty one.
func cutVerboseHead(section []byte) (head, rest []byte) {
	for rest = section; len(rest) > 0; {
		var line []byte
		line, rest = cutLine(rest)
		if at := headLine.FindIndex(line); at != nil {
			if at[1] == len(line) {
				break
			}
			head = append(append(head, line[at[1]:]...), '\n')
		}
	}
	return head, rest
}

// setVerboseBody finds a response's body among the notes that follow its headers.
func (m *Message) setVerboseBody(output []byte) {
	quiet := knownNoise.ReplaceAll(output, nil)
	body := repeatedHeads.ReplaceAll(anyNote.ReplaceAll(quiet, nil), nil) // curl -iv prints the headers again
	if isBlank(body) {
		m.lose("this output of curl -v has only the headers, as when the body went to another file")
		return
	}
	trimmed := bytes.Trim(body, blanks)
	readings := [][]byte{trimmed, body, quiet, bytes.TrimLeft(body, "\r\n"), slices.Concat(trimmed, []byte("\n"))}
	n, err := strconv.Atoi(m.Header.Get("Content-Length"))
	counted := err == nil && n >= 0
	if counted && n <= len(body) { // a prompt may follow the body, and another URL's may precede it
		readings = append(readings, body[:n], body[len(body)-n:])
	} else if end := bytes.LastIndexByte(body, '}'); end > 0 {
		readings = append(readings, body[:end+1], slices.Concat(body[:end+1], []byte("\n")))
	}
	switch {
	case m.choose(readings...) || m.setUnpacked(trimmed):
	case !counted:
		m.Doubt = "curl -v mixes its own lines into the body, and there is no Content-Length; save the response with curl -i"
	case n > len(body) || !isBlank(body[n:]):
		m.Lost = "in this output of curl -v, " + misfit(n, len(body))
	default:
		m.Body = body[:n]
	}
}

// recoverBodies looks for lost bodies in the text above curl's notes. A request's
// is in the command, if that was pasted too. A response's is there if standard
// output was saved before standard error.
func recoverBodies(messages []*Message, above []byte) {
	var typed []*Message
	if commandLine.Match(above) {
		typed, _ = readCommands(opening(above)) // whatever was read before the notes begin
	}
	for _, m := range messages[:min(len(messages), 8)] {
		found := *m
		if m.Status == 0 && len(typed) > 0 {
			found.Body = typed[0].Body
		} else if m.Lost != "" {
			found.setVerboseBody(opening(above))
		}
		if m.fits(found.Body) {
			m.Body, m.Lost = found.Body, ""
		}
	}
}
