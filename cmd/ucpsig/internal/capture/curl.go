package capture

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// shortOptions gives the long names of curl's one-letter options that shape a request.
var shortOptions = map[byte]string{
	'X': "request", 'H': "header", 'd': "data", 'A': "user-agent", 'e': "referer", 'b': "cookie", 'u': "user",
	'F': "form", 'T': "upload-file", 'K': "config", 'G': "get", 'I': "head", 'g': "globoff",
}

// These options take a value. One that is missing here is harmless unless
// its value looks more like a URL than the URL does.
var (
	shortWithValue = "XHdAebuFTKcCDEmoPQrtUwxyYz"
	longWithValue  = strings.Fields(`
		request header data data-raw data-binary data-ascii data-urlencode json url request-target
		user-agent referer cookie user oauth2-bearer form form-string upload-file config
		proxy preproxy proxy-header proxy-user noproxy doh-url output dump-header cookie-jar write-out
		cacert cert key resolve connect-to max-time connect-timeout retry range`)
)

var (
	unknownValue = regexp.MustCompile(regexp.QuoteMeta(unknown))
	globEscape   = regexp.MustCompile(`\\([\[\]{}])`)
)

const bodyInFile = "the curl command takes it from a file, which is never opened"

type option struct {
	name  string // the long one, or empty for an argument that is no option
	value string
}

// An optionParser turns curl's arguments into options.
type optionParser struct {
	args    []string // those that are still to be read
	options []option
}

func parseOptions(args []string) []option {
	p := optionParser{args: args}
	for len(p.args) > 0 {
		arg := p.next()
		switch {
		case strings.HasPrefix(arg, "--"):
			p.readLong(arg[2:])
		case strings.HasPrefix(arg, "-"):
			p.readShort(arg[1:])
		default:
			p.options = append(p.options, option{value: arg})
		}
	}
	return p.options
}

// next takes one argument, or returns "" if none is left.
func (p *optionParser) next() string {
	if len(p.args) == 0 {
		return ""
	}
	arg := p.args[0]
	p.args = p.args[1:]
	return arg
}

func (p *optionParser) readLong(text string) {
	name, value, _ := strings.Cut(text, "=")
	if slices.Contains(longWithValue, text) {
		value = p.next()
	}
	p.options = append(p.options, option{name: cmp.Or(name, "--"), value: value})
}

// readShort reads a run of one-letter options, the last of which may have a value, as in -sSXPOST.
func (p *optionParser) readShort(letters string) {
	for i := range len(letters) {
		o := option{name: shortOptions[letters[i]]}
		takesValue := strings.IndexByte(shortWithValue, letters[i]) >= 0
		if takesValue {
			o.value = letters[i+1:]
			if o.value == "" {
				o.value = p.next()
			}
		}
		if o.name != "" {
			p.options = append(p.options, o)
		}
		if takesValue {
			return
		}
	}
}

// A curlCommand builds a request from options. Most of them take effect only once all are known.
type curlCommand struct {
	request *Message
	url     string
	data    []string

	impliedMethod string      // it applies unless -X says otherwise
	impliedHeader http.Header // each applies unless -H says otherwise
	dataInQuery   bool
	globOff       bool
}

// newCurlRequest returns the request that curl would send for these arguments.
func newCurlRequest(args []string) *Message {
	m := &Message{Header: http.Header{}}
	c := curlCommand{request: m, impliedHeader: http.Header{}}
	for _, o := range parseOptions(args) {
		c.apply(o)
	}
	if !c.globOff {
		c.url = globEscape.ReplaceAllString(c.url, "$1")
	}
	c.placeData()
	c.finishHeader()
	givenTarget := m.Target
	m.setURL(c.url)
	m.Target = cmp.Or(givenTarget, m.Target)
	m.Method = cmp.Or(m.Method, c.impliedMethod, http.MethodGet)
	m.refusePlaceholders(c.url+m.Method, unknownValue, "a shell variable or command, which is never run")
	if c.url == "" {
		m.Err = errors.New("the curl command has no URL")
	}
	return m
}

func (c *curlCommand) apply(o option) {
	switch o.name {
	case "", "url":
		looksMoreLikeURL := strings.Contains(o.value, "://") && !strings.Contains(c.url, "://")
		if c.url == "" || looksMoreLikeURL {
			c.url = o.value
		}
	case "request-target":
		c.request.Target = o.value
	case "request":
		c.request.Method = o.value
	case "head":
		c.impliedMethod = http.MethodHead
	case "get":
		c.dataInQuery = true
	case "globoff":
		c.globOff = true
	case "user-agent", "referer", "cookie":
		c.impliedHeader.Set(o.name, o.value)
	case "user":
		c.impliedHeader.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(o.value)))
	case "oauth2-bearer":
		c.impliedHeader.Set("Authorization", "Bearer "+o.value)
	case "header", "config":
		c.addHeader(o)
	case "data", "data-ascii", "data-binary", "data-raw", "json":
		c.addData(o)
	case "upload-file":
		c.impliedMethod = http.MethodPut
		c.request.Lost = bodyInFile
	case "form", "form-string", "data-urlencode":
		c.impliedMethod = http.MethodPost
		c.request.Lost = "curl builds it from --" + o.name
	}
}

// addHeader follows curl: "Name:" removes a header, and "Name;" sends it empty.
func (c *curlCommand) addHeader(o option) {
	m := c.request
	name, value, hasColon := strings.Cut(o.value, ":")
	value = strings.Trim(value, " \t")
	isInFile := o.name == "config" || strings.HasPrefix(name, "@")
	switch {
	case isInFile || strings.Contains(name, unknown):
		m.Err = errors.New("the curl command takes headers or options from a file or a variable, " +
			"which is never read; put them in the command")
	case !hasColon:
		m.Header.Add(strings.TrimSuffix(name, ";"), "")
	case value == "":
		m.Header[http.CanonicalHeaderKey(name)] = nil // this keeps an implied one out too
	default:
		m.Header.Add(name, value)
	}
}

func (c *curlCommand) addData(o option) {
	c.data = append(c.data, o.value)
	if o.name != "data-raw" && strings.HasPrefix(o.value, "@") {
		c.request.Lost = bodyInFile
	}
	if o.name == "json" {
		c.impliedHeader.Set("Content-Type", "application/json")
		c.impliedHeader.Set("Accept", "application/json")
		return
	}
	c.impliedHeader.Set("Content-Type", "application/x-www-form-urlencoded")
}

// placeData puts the data in the body, or with -G in the query.
func (c *curlCommand) placeData() {
	m := c.request
	if c.data == nil {
		if m.Lost == "" {
			m.noteMissingBody("the curl command has no --data, which browsers leave out for some bodies")
		}
		return
	}
	data := strings.Join(c.data, "&")
	if c.dataInQuery {
		mark := "?"
		if strings.Contains(c.url, "?") {
			mark = "&"
		}
		c.url += mark + data
		c.impliedHeader.Del("Content-Type")
		return
	}
	c.impliedMethod = http.MethodPost
	m.Body = []byte(data)
	if strings.Contains(data, unknown) {
		m.Lost = "it comes from a shell variable or command, which is never run"
	}
}

// finishHeader adds the implied headers, and drops those that -H removed.
func (c *curlCommand) finishHeader() {
	header := c.request.Header
	for name, values := range c.impliedHeader {
		if _, given := header[name]; !given {
			header[name] = values
		}
	}
	maps.DeleteFunc(header, func(_ string, values []string) bool { return len(values) == 0 })
}
