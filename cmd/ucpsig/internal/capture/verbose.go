package capture

import (
	"bytes"
	"regexp"
)

// curl writes its notes to standard error and the body to standard output. Saved
// together, a note or the progress meter can start in the middle of any line.
const (
	stamp      = `(?:\d\d:\d\d:\d\d\.\d{6} )?(?:\[[\dx]+-[\dx]+\] )?` // from --trace-time and --trace-ids
	meterTime  = ` +(?:[\d-]+:[\d-]{2}:[\d-]{2}|\d+d(?: \d+h)?)`
	meterState = `\r? {0,2}\d{1,3}(?: +[\d.]+[kMGT]?){7}(?:` + meterTime + `){3} [ \d.kMGT]{5}`
	barState   = `\r[ #]{20}[ #]*\d+\.\d%|[ #=O-]{40}[ #=O-]*\r` // from -#
	knownNote  = `\* (?:Connection #?\d|Closing connection|closing connection|shutting down|TLSv\d|old SSL|` +
		`Leftovers|Excess |we are done|[Uu]pload completely|We are completely|Found bundle|Re-using|Reusing|` +
		`Can not multiplex|HTTP/\d stream|\[HTTP/\d\]|\[[A-Z-]+\] |no chunk|Ignoring the|abort upload)`
	dataNote = `[{}] \[\d+ bytes data\]|[{}] \[data not shown\]`

	verboseRequest  = `> [A-Z]+ \S+ HTTP/\d`
	verboseResponse = `< HTTP/[\d.]+ \d{3}`
)

var (
	meterTitle    = regexp.MustCompile(`^% Total +% Received`)
	meter         = regexp.MustCompile(`(?:` + meterState + `|` + barState + `)+(?:\r?\n)?`)
	headLine      = regexp.MustCompile(`^[ \t]*` + stamp + `[<>](?: |$)`)
	knownNoise    = regexp.MustCompile(stamp + `(?:` + dataNote + `|` + knownNote + `[^\n]*)[ \t\r]*(?:\n|$)`)
	anyNote       = regexp.MustCompile(`^` + stamp + `\*(?: [^\n]*)?\r?(?:\n|$)`)
	repeatedHeads = regexp.MustCompile(`^(?:HTTP/[\d.]+ \d{3}[^\n]*\n(?:[^\r\n]+\r?\n)*\r?\n)+`)
)

var (
	verboseLine = linePattern{
		mark:    protocol,
		pattern: regexp.MustCompile(`(?:^[ \t]*|[\d%] *)` + stamp + `(?:` + verboseRequest + `|` + verboseResponse + `)`),
	}
	verboseHead = linePattern{
		mark: protocol,
		pattern: regexp.MustCompile(stamp +
			`(?:` + verboseRequest + `[\d.]*|` + verboseResponse + `[^\r\n]*)[ \t\r]*\n`),
	}
)

// withoutMeter finds the progress meter by its times, and the bar by its carriage returns.
func withoutMeter(data []byte) []byte {
	return without(data, meter, "--:--", " 0:", "\r#", "\r ", " \r")
}

// readVerbose reads the output of curl -v.
func readVerbose(data []byte) ([]*Message, error) {
	data = withoutMeter(data)
	heads := verboseHead.findAll(data, maxMessages+1)
	if len(heads) > maxMessages {
		return nil, errTooMany
	}
	var messages []*Message
	var request *Message
	for i, at := range heads {
		section := data[at.start:]
		if i+1 < len(heads) {
			section = data[at.start:heads[i+1].start]
		}
		head, output := cutVerboseHead(section)
		m, _, err := parseHead(head)
		if err != nil {
			return nil, err
		}
		if m.isRequest() {
			request = m
			m.noteMissingBody("curl -v does not print a request's body")
		} else {
			m.Request = request
			if !m.forbidsBody() {
				m.setVerboseBody(output)
			}
		}
		messages = append(messages, m)
	}
	if len(heads) > 0 {
		recoverBodies(messages, data[:heads[0].start])
	}
	return messages, nil
}

// cutVerboseHead gathers the lines that start with > or <, up to an empty one.
func cutVerboseHead(section []byte) (head, rest []byte) {
	rest = section
	for len(rest) > 0 {
		var line []byte
		line, rest = cutLine(rest)
		mark := headLine.Find(line)
		if mark == nil {
			continue
		}
		if len(mark) == len(line) {
			break
		}
		head = appendLine(head, line[len(mark):])
	}
	return head, rest
}

// setVerboseBody finds a response's body among the notes that follow its headers.
func (m *Message) setVerboseBody(output []byte) {
	quiet := without(output, knownNoise, "bytes data]", "[data not shown]", "* ")
	text := without(quiet, anyNote, "*")
	text = repeatedHeads.ReplaceAll(text, nil) // curl -iv prints the headers again
	if isBlank(text) {
		m.noteMissingBody("this output of curl -v has only the headers, as when the body went to another file")
		return
	}
	body, fits := m.chooseBody(m.verboseReadings(text, quiet)...)
	m.Body = body
	if fits {
		return
	}
	length, hasLength := m.contentLength()
	switch {
	case m.wasDecompressed(body):
		m.setDecompressedBody(body)
	case !hasLength:
		m.Doubt = "curl -v mixes its own lines into the body, and there is no Content-Length; " +
			"save the response with curl -i"
	case length > len(text) || !isBlank(text[length:]):
		m.Lost = "in this output of curl -v, " + describeWrongLength(length, len(text))
	default:
		m.Body = text[:length]
	}
}

// verboseReadings lists what the body may be, the likeliest first. text lacks every line that looks
// like one of curl's notes. quiet lacks only the known notes, since a body's line may look like one too.
func (m *Message) verboseReadings(text, quiet []byte) [][]byte {
	trimmed := bytes.Trim(text, blanks)
	readings := [][]byte{trimmed, text, quiet, bytes.TrimLeft(text, "\r\n"), withNewline(trimmed)}
	// A prompt may follow the body, and another URL's body may precede it.
	if length, ok := m.contentLength(); ok && length <= len(text) {
		return append(readings, text[:length], text[len(text)-length:])
	}
	if brace := bytes.LastIndexByte(text, '}'); brace > 0 {
		object := text[:brace+1]
		return append(readings, object, withNewline(object))
	}
	return readings
}

// recoverBodies looks for lost bodies in the text above curl's notes. A request's
// is in the command, if that was pasted too. A response's is there if standard
// output was saved before standard error.
func recoverBodies(messages []*Message, above []byte) {
	var typed []*Message
	if commandLine.Match(above) {
		typed, _ = readCommands(opening(above)) // whatever was read before the notes begin
	}
	const maxSearches = 8 // each one scans and hashes the text again
	for _, m := range messages[:min(len(messages), maxSearches)] {
		trial := *m
		if m.isRequest() && len(typed) > 0 {
			trial.Body = typed[0].Body
		} else if m.Lost != "" {
			trial.setVerboseBody(opening(above))
		}
		if m.fitsDigest(trial.Body) {
			m.Body = trial.Body
			m.Lost = ""
		}
	}
}
