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

// curl's options that take a value. One that is missing here is harmless unless
// its value looks more like a URL than the URL does.
var (
	shortOptions = map[byte]string{
		'X': "request", 'H': "header", 'd': "data", 'A': "user-agent", 'e': "referer", 'b': "cookie", 'u': "user",
		'F': "form", 'T': "upload-file", 'K': "config", 'G': "get", 'I': "head", 'g': "globoff",
	}
	shortWithValue = "XHdAebuFTKcCDEmoPQrtUwxyYz"
	longWithValue  = strings.Fields(`request header data data-raw data-binary data-ascii data-urlencode json url request-target
		user-agent referer cookie user oauth2-bearer form form-string upload-file config proxy preproxy proxy-header proxy-user noproxy doh-url
		output dump-header cookie-jar write-out cacert cert key resolve connect-to max-time connect-timeout retry range`)

	unknownValue = regexp.MustCompile(regexp.QuoteMeta(unknown))
	globEscape   = regexp.MustCompile(`\\([\[\]{}])`)
)

type option struct{ name, value string } // an argument that is no option has no name

func parseOptions(args []string) (options []option) {
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		next := func() (value string) {
			if len(args) > 0 {
				value, args = args[0], args[1:]
			}
			return value
		}
		switch name, long := strings.CutPrefix(arg, "--"); {
		case long && slices.Contains(longWithValue, name):
			options = append(options, option{name, next()})
		case long:
			name, value, _ := strings.Cut(name, "=")
			options = append(options, option{cmp.Or(name, "--"), value})
		case !strings.HasPrefix(arg, "-"):
			options = append(options, option{"", arg})
		default:
			for i := 1; i < len(arg); i++ { // as in -sSXPOST
				o := option{name: shortOptions[arg[i]]}
				if strings.IndexByte(shortWithValue, arg[i]) >= 0 {
					if o.value, i = arg[i+1:], len(arg); o.value == "" {
						o.value = next()
					}
				}
				if o.name != "" {
					options = append(options, o)
				}
			}
		}
	}
	return options
}

// newCurlRequest returns the request that curl would send for these arguments.
func newCurlRequest(args []string) *Message {
	var (
		m                   = &Message{Header: http.Header{}}
		implied             = http.Header{} // unless -H says otherwise
		url, target, method string
		data                []string
		inQuery, literal    bool
	)
	for _, o := range parseOptions(args) {
		switch o.name {
		case "", "url":
			if url == "" || !strings.Contains(url, "://") && strings.Contains(o.value, "://") {
				url = o.value
			}
		case "request-target":
			target = o.value
		case "request":
			m.Method = o.value
		case "head":
			method = http.MethodHead
		case "get":
			inQuery = true
		case "globoff":
			literal = true
		case "user-agent", "referer", "cookie":
			implied.Set(o.name, o.value)
		case "user":
			implied.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(o.value)))
		case "oauth2-bearer":
			implied.Set("Authorization", "Bearer "+o.value)
		case "header", "config":
			m.addCurlHeader(o)
		case "data", "data-ascii", "data-binary", "data-raw", "json":
			if data = append(data, o.value); o.name != "data-raw" && strings.HasPrefix(o.value, "@") {
				m.Lost = "the curl command takes it from a file, which is never opened"
			}
			if implied.Set("Content-Type", "application/x-www-form-urlencoded"); o.name == "json" {
				implied.Set("Content-Type", "application/json")
				implied.Set("Accept", "application/json")
			}
		case "upload-file":
			method, m.Lost = http.MethodPut, "the curl command takes it from a file, which is never opened"
		case "form", "form-string", "data-urlencode":
			method, m.Lost = http.MethodPost, "curl builds it from --"+o.name
		}
	}
	if !literal {
		url = globEscape.ReplaceAllString(url, "$1")
	}
	switch body := strings.Join(data, "&"); {
	case inQuery && data != nil:
		mark := "?"
		if strings.Contains(url, "?") {
			mark = "&"
		}
		url += mark + body
		implied.Del("Content-Type")
	case data != nil:
		if method, m.Body = http.MethodPost, []byte(body); strings.Contains(body, unknown) {
			m.Lost = "it comes from a shell variable or command, which is never run"
		}
	case m.Lost == "":
		m.lose("the curl command has no --data, which browsers leave out for some bodies")
	}
	for name, values := range implied {
		if _, given := m.Header[name]; !given {
			m.Header[name] = values
		}
	}
	maps.DeleteFunc(m.Header, func(_ string, values []string) bool { return len(values) == 0 })
	m.setURL(url)
	m.Method, m.Target = cmp.Or(m.Method, method, http.MethodGet), cmp.Or(target, m.Target)
	m.refuseUnknown(url+m.Method, unknownValue, "a shell variable or command, which is never run")
	if url == "" {
		m.Err = errors.New("the curl command has no URL")
	}
	return m
}

// addCurlHeader follows curl: "Name:" removes a header, and "Name;" sends it empty.
func (m *Message) addCurlHeader(o option) {
	name, value, found := strings.Cut(o.value, ":")
	switch value = strings.Trim(value, " \t"); {
	case o.name == "config" || strings.HasPrefix(name, "@") || strings.Contains(name, unknown):
		m.Err = errors.New("the curl command takes headers or options from a file or a variable, which is never read; put them in the command")
	case !found:
		m.Header.Add(strings.TrimSuffix(name, ";"), "")
	case value == "":
		m.Header[http.CanonicalHeaderKey(name)] = nil
	default:
		m.Header.Add(name, value)
	}
}
