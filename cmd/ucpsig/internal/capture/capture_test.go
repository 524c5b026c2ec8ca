package capture_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/digest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

const (
	body  = `{"a":"it's \"Zoé\"! 😀 5%x"}`
	input = `sig1=("@method" "x-note")`
	url   = "https://shop.example/a%2fb|c?f[x]=1"
)

// fill writes the common values into a file. ~ stands for a backquote.
var fill = strings.NewReplacer("BODY", body, "SUM", digest.Make([]byte(body)), "INPUT", input, "URL", url,
	"TARGET", "/a%2fb|c?f[x]=1", "LENGTH", fmt.Sprint(len(body)), "~", "`").Replace

// summary gives the first line and the body of each message, or why there is none.
func summary(file string) string {
	messages, err := capture.Read([]byte(file))
	if err != nil {
		return "error: " + err.Error()
	}
	var lines []string
	for _, m := range messages {
		line := fmt.Sprint(m.Status)
		if m.Status == 0 {
			line = m.Method + " " + m.Header.Get("Host") + m.Target
		}
		switch {
		case m.Err != nil:
			line = "unusable: " + m.Err.Error()
		case m.Lost != "":
			line += " lost: " + m.Lost
		default:
			line += " <" + string(m.Body) + ">"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func har(request, response string) string {
	return `{"log":{"entries":[{"request":{"method":"POST","url":"URL#top",` + request + `},"response":{` + response + `}}]}}`
}

const harHeaders = `"headers":[{"name":"content-digest","value":"SUM"},{"name":"signature-input","value":"sig1=(\"@method\" \"x-note\")"}`

var harText = `"text":` + string(Must(json.Marshal(body)))

// requests are the same request as each tool saves it.
var requests = map[string]string{
	"raw":            "POST TARGET HTTP/1.1\nHost: shop.example\nContent-Digest: SUM\nSignature-Input: INPUT\nContent-Length: LENGTH\n\nBODY\n",
	"raw, commented": "# from the log\nPOST TARGET HTTP/1.1\nHost: shop.example\nContent-Digest: SUM\nSignature-Input: INPUT\n\nBODY",
	"Chrome": `curl 'https://shop.example/a%2fb|c?f\[x\]=1' \
  -H 'content-digest: SUM' \
  -b 'a=b' \
  -H 'signature-input: INPUT' \
  --data-raw $'{"a":"it\'s \\"Zoé\\"\u0021 😀 5%x"}' \
  --compressed ;
`,
	"Firefox": `curl 'URL' --globoff --compressed -X POST -H 'Content-Digest: SUM' -H 'Signature-Input: INPUT' --data-raw $'{"a":"it\'s \\"Zo\xe9\\"\041 \ud83d\ude00 5%x"}'`,
	"Safari": `curl 'URL' \
-X 'POST' \
-H 'Content-Digest: SUM' \
-H 'Signature-Input: INPUT' \
--data-binary $'{"a":"it\'s \\"Zo\xc3\xa9\\"\x21 \U0001F600 5%x"}'`,
	"typed": `me@host:~$ curl -sSXPOST -x http://proxy.example --max-redirs 3 -H "Authorization: Bearer $TOKEN" -HContent-Digest:\ SUM \
  --header "Signature-Input: sig1=(\"@method\" \"x-note\")" -H 'Host: shop.example' --json '{"a":"it'\''s \"Zoé\"! 😀 5%x"}' --url 'https://u:p@[::1]TARGET' | jq . > out`,
	"commented command": "#!/bin/sh\ncurl 'URL' -H 'Content-Digest: SUM' -H 'Signature-Input: INPUT' -d '" + strings.ReplaceAll(body, "'", `'"'"'`) + "'\necho done",
	"Chrome for cmd": `curl ^"https://shop.example/a^%^2fb^|c?f^\^[x^\^]=1^" ^
  -H ^"content-digest: SUM^" ^
  -H ^"signature-input: sig1=(^\^"^@method^\^" ^\^"x-note^\^")^" ^
  --data-raw ^"^{^\^"a^\^":^\^"it's ^\^\^\^"Zo^é^\^\^\^"^! ^😀 5^%^x^\^"^}^" &
`,
	"Firefox for cmd": `curl.exe "URL" -X POST -H "Content-Digest: SUM" -H "Signature-Input: sig1=(""@method"" ""x-note"")" --data-raw "{""a"":""it's \\""Zoé\\""! 😀 5%x""}"`,
	"HAR":             har(harHeaders+`],"postData":{`+harText+`}`, `"status":0`),
	"HAR with pseudo-headers and base64": strings.Replace(har(harHeaders+`,{"name":":authority","value":"shop.example"},{"name":":path","value":"TARGET"},{"name":":scheme","value":"https"}],
		"postData":{"encoding":"base64","text":"`+base64.StdEncoding.EncodeToString([]byte(body))+`"}`, ""), "URL", "https://other.example/", 1),
	"listing":              ":authority: shop.example\n:method: POST\n:path: TARGET\n:scheme: https\ncontent-digest: SUM\nsignature-input: INPUT\n\nBODY\n",
	"indented listing":     "  :method: POST\n  :path: TARGET\n  host: shop.example\n  content-digest: SUM\n  signature-input: INPUT\n  content-length: LENGTH\n\nBODY",
	"listing on two lines": ":authority:\nshop.example\n:method\nPOST\n:path\nTARGET\ncontent-digest:\nSUM\nsignature-input\nINPUT\n\nBODY",
	".http, plain":         "POST URL HTTP/1.1\nContent-Digest: SUM\nSignature-Input: INPUT\n\nBODY\n",
	".http, no version":    "POST URL\nContent-Digest: SUM\nSignature-Input: INPUT\n\n\nBODY\n\n// the end\n",
	".http, separator":     "POST TARGET HTTP/1.1\nHost: shop.example\nContent-Digest: SUM\nSignature-Input: INPUT\nContent-Length: 1\n\nBODY\n\n###\n",
	".http, comment":       "POST TARGET HTTP/1.1\nHost: shop.example\n# X-Note: off\nContent-Digest: SUM\nSignature-Input: INPUT\n\nBODY\n",
	".http, variables": `@base = https://{{host}}
@host=shop.example
@text = BODY

### Pay
< {%
  request.variables.set("a", "b")
%}
// @name pay
POST {{ base }}/a%2fb|c
    ?f[x]=1
Authorization: Bearer {{token}}
Content-Digest: SUM
Signature-Input: INPUT

{{text}}

> {% client.log(response.body) %}
`,
}

func TestEveryFormOfARequest(t *testing.T) {
	for name, template := range requests {
		file := fill(template)
		crlf := strings.ReplaceAll(file, "\n", "\r\n")
		for _, saved := range []string{file, crlf, "\ufeff\n \n" + file, Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))} {
			Equal(t, name, summary(saved), fill("POST shop.exampleTARGET <BODY>"))
			if messages, err := capture.Read([]byte(saved)); err == nil {
				Equal(t, name+": header", strings.Join(messages[0].Header["Signature-Input"], "|"), input)
			}
		}
	}
}

const (
	ok      = "HTTP/1.1 200 OK\r\nContent-Digest: SUM\r\n"
	counted = ok + "Content-Length: LENGTH\r\n\r\n"
	asked   = "* Connected\n> GET /a HTTP/2\n> Host: h\n>\n< HTTP/2 200\n< content-digest: SUM\n"
	sized   = asked + "< content-length: LENGTH\n<\n"
	meter   = "  % Total    % Received % Xferd\n\r100    31  100    31    0     0    440      0 --:--:--  0:00:01 --:--:--   458"
	chunked = ok + "Transfer-Encoding: chunked\r\n\r\n"
)

// files gives, for each file, the start of its summary or a part that follows "...".
var files = map[string]string{
	// Raw messages, and curl -i.
	"HTTP/1.1 301 Moved\r\nContent-Length: 64\r\n\r\nHTTP/2 103\r\n\r\n" + counted + "BODY":                             "301 <>; 200 <BODY>",
	"HTTP/1.1 301 Moved\r\nContent-Length: 19\r\n\r\nHTTP/2 103\r\nA: b\r\n\r\n" + counted + "BODY":                     "301 <>; 200 <BODY>",
	"GET /a HTTP/1.1\nHost: h\n\n" + ok + "\nBODY\n\nGET /b HTTP/1.1\n\n":                                               "GET h/a <>; 200 <BODY>; GET /b <>",
	"PUT /a HTTP/1.1\nContent-Length: 15\n\nGET /b HTTP/1.1\n" + counted + "BODY":                                       "PUT /a <GET /b HTTP/1.1>; 200 <BODY>",
	"POST /a HTTP/1.1\nContent-Type: message/http\n\nGET /b HTTP/1.1\n":                                                 "POST /a <GET /b HTTP/1.1\n>",
	"POST /a HTTP/1.1\nContent-Digest: " + digest.Make([]byte("### a\nGET /b HTTP/1.1")) + "\n\n### a\nGET /b HTTP/1.1": "POST /a <### a\nGET /b HTTP/1.1>",
	"POST /a HTTP/1.1\nContent-Length: 5\n\n### a":                                                                      "POST /a <### a>",
	"POST https://h/a HTTP/1.1\n\n{}\n":                                                                                 "POST https://h/a <{}\n>",
	"CONNECT h:443 HTTP/1.1\n\nHTTP/1.1 200 OK\n\n" + "GET /a HTTP/1.1\n":                                               "GET /a <>",
	"HEAD /a HTTP/1.1\n\n" + counted:                                                                                    "HEAD /a <>; 200 <>",
	"HTTP/1.1 100 Continue\n\n":                                                                                         "100 <>",
	"$ curl -i https://h\n" + counted + "BODY":                                                                          "200 <BODY>",
	"# saved\n" + counted + "BODY":                                                                                      "200 <BODY>",
	":status: 200\ncontent-digest: SUM\n\nBODY\n":                                                                       "200 <BODY>",
	"HTTP/1.1 200 OK\nContent-Length: 9\n\n":                                                                            "200 <>",
	"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\nContent-Digest: " + digest.Make([]byte("12")) + "\n\n12":              "200 <12>",
	"POST /a HTTP/1.1\nTransfer-Encoding: chunked\n\n\n":                                                                "POST /a <>",
	chunked + "1\r\na\r\n0\r\nA: b\r\n\r\n":                                                                             "200 <a>",
	ok + "Content-Encoding: br\nContent-Length: 3\n\nBODY\n":                                                            "200 <BODY>",
	ok + "Content-Encoding: gzip\nContent-Length: 3\n\n\x1f\x8b\x08\n":                                                  "200 <\x1f\x8b\x08>",
	ok + "Content-Encoding: identity\n\n{}":                                                                             "200 <{}>",
	ok + "Content-Encoding: gzip\nTransfer-Encoding: chunked\n\n{}":                                                     "200 lost: ...already decoded",
	counted: "200 lost: ...only the headers",
	"POST /a HTTP/1.1\nContent-Length: 2\n\n":                  "POST /a lost: ...ends after the headers",
	":method: POST\n:path: /\ncontent-digest: SUM":             "POST / lost: ...listing holds only",
	":method: POST\na: b":                                      "error: ...needs :method and :path",
	":method: POST\n:path: /\nsecret":                          "error: ...not a header line",
	"HTTP/1.1 204 No Content\n\n{}":                            "unusable: ...can have no body",
	"HTTP/1.1 200 OK\r\rA: b":                                  "error: ...CR alone",
	"HTTP/1.1 200 OK\n{}":                                      "error: line 1 of the headers",
	ok + "Content-Length: -1\n\n{}":                            "unusable: ...must be one number",
	counted + "BODY!":                                          "unusable: ...Content-Length is 31, but 32",
	chunked + "1\r\na\r\n":                                     "unusable: ...a chunk is missing",
	chunked + "1\r\nab\r\n0\r\n":                               "unusable: ...longer than its size",
	chunked + "0\r\n\r\nmore":                                  "unusable: ...follows the last chunk",
	meter + ok + "\r\nBODY":                                    "200 <BODY>",
	"HTTP/1.1 200 OK\n\n### a":                                 "200 <### a>",
	"POST /a HTTP/1.1\nContent-Encoding: gzip\n\n\n":           "POST /a <>",
	"PUT /a HTTP/1.1\nContent-Length: 16\n\nGET /b HTTP/1.1\n": "PUT /a <GET /b HTTP/1.1\n>",
	"# saved\n:status: 204":                                    "204 <>",
	":path: /":                                                 "error: ...needs :method and :path",
	counted + "{}":                                             "unusable: ...but 2 bytes follow",
	ok + "Content-Length: 2\nContent-Length: 2\n\n{}":          "unusable: ...must be one number",
	chunked + "ff\r\na":                                        "unusable: ...a chunk is missing",

	// curl -v, as copied from a terminal.
	sized + "BODY* Connection #0 to host h left intact\n":              "GET h/a <>; 200 <BODY>",
	sized + "* A note of another curl\nBODYme@host:~$ ":                "GET h/a <>; 200 <BODY>",
	sized + "{ [31 bytes data]  \nBODY  \n":                            "GET h/a <>; 200 <BODY>",
	asked + "< content-length: 2\n<\nBODY":                             "GET h/a <>; 200 <BODY>",
	sized + "{}BODY":                                                   "GET h/a <>; 200 <BODY>",
	asked + "<\n* Connection #0 to host h left intact\nBODY%\nme@host": "GET h/a <>; 200 <BODY>",
	asked + "<\n{}\n":                                                  "GET h/a <>; 200 <{}>",
	asked + "< content-length: 2\n<\n{}\n\n":                           "GET h/a <>; 200 <{}>",
	asked + "< content-length: 2\n< content-encoding: gzip\n<\n{ }":    "GET h/a <>; 200 lost: ...already decoded",
	sized + "{}":                  "GET h/a <>; 200 lost: ...Content-Length is 31, but 2",
	sized + "{ [30 bytes data]\n": "GET h/a <>; 200 lost: ...only the headers",
	"> HEAD /a HTTP/1.1\n>\n< HTTP/1.1 200 OK\n< Content-Length: 2\n<\n$ ls":                        "HEAD /a <>; 200 <>",
	"> POST /a HTTP/1.1\n> Content-Length: 0\n>\n":                                                  "POST /a <>",
	"> POST /a HTTP/1.1\n> Content-Length: 2\n>\n} [2 bytes data]":                                  "POST /a lost: ...does not print",
	"curl -d {} h\n> POST /a HTTP/1.1\n> Content-Digest: SUM\n>\n":                                  "POST /a lost: ...does not print",
	"> POST /a HTTP/1.1\n> broken\n>\n":                                                             "error: ...not a header line",
	"BODY*   Trying\n" + sized:                                                                      "GET h/a <>; 200 <BODY>",
	sized + "BODY\n> GET /b HTTP/2\n>\n":                                                            "GET h/a <>; 200 <BODY>; GET /b <>",
	sized + "{ [31 bytes data]\n> GET /b HTTP/2\n>\n":                                               "GET h/a <>; 200 lost: ...only the headers",
	asked + "< content-length: 2\n<\n{}{}":                                                          "GET h/a <>; 200 lost: ...Content-Length is 2, but 4",
	"curl -v h -d 'a'\n> POST /a HTTP/1.1\n> Content-Digest: " + digest.Make([]byte("a")) + "\n>\n": "POST /a <a>",

	// Commands.
	"curl h/a; curl -I h/b\nls\n(x)\nA=b\ncurl -G -d x=1 h/c?y; curl -G -d x h --request-target '*'": "GET h/a <>; HEAD h/b <>; GET h/c?y&x=1 <>; GET h* <>",
	`curl -g 'h/\[' -d a -d b --data-raw @c`:                                                         `POST h/\[ <a&b&@c>`,
	`curl h -d $'\t\n\xff'`:                                                                          "POST h/ <\t\nÿ>",
	`curl h -d $'\xff' -H 'Content-Digest: ` + digest.Make([]byte{0xff}) + "'":                       "POST h/ <\xff>",
	"curl ^\"h^\" -d ^\"a^\n\nb^\" &\ncurl ^\"i^\"\ndir":                                             "POST h/ <a\nb>; GET i/ <>",
	"curl h -d @/etc/passwd":                                                                         "POST h/ lost: ...never opened",
	"curl h -T f":                                                                                    "PUT h/ lost: ...never opened",
	"curl h -F a=b":                                                                                  "POST h/ lost: ...--form",
	`curl h -d "$(touch run)"`:                                                                       "POST h/ lost: ...never run",
	"curl h -X PUT -H 'Content-Digest: SUM'":                                                         "PUT h/ lost: ...no --data",
	"curl ~touch run~":                                                                               "unusable: ... has a shell variable",
	`curl h -H "X-Note: $A" -H 'Signature-Input: INPUT'`:                                             "unusable: ...X-Note header",
	`curl h -H "Signature: $A" -H 'Signature-Input: INPUT'`:                                          "unusable: ...Signature header",
	`curl h -H "Any: $A"`:                                                                            "unusable: ...Any header",
	`curl h -H "$H"`:                                                                                 "unusable: ...never read",
	"curl h -H @headers":                                                                             "unusable: ...never read",
	"curl h -K options":                                                                              "unusable: ...never read",
	"curl -v -H":                                                                                     "unusable: ...has no",
	"curl h -H 'secret":                                                                              "error: the curl command is cut short, wrongly quoted or not UTF-8, at line 1",
	"curl 'h[H 'x; a=\xd7b' -H '(\"a\")'\necho":                                                      "error: ...not UTF-8",

	// HAR.
	har(harHeaders+"]", `"status":201,`+harHeaders+`],"content":{`+harText+"}"):                                           "POST shop.exampleTARGET lost: ...postData.text; export it again with its content; 201 <BODY>",
	har(`"headers":[]`, `"status":200,`+harHeaders+`],"content":{"size":30}`):                                             "POST shop.exampleTARGET <>; 200 lost: ...content.text",
	har(`"headers":[]`, `"status":304,"content":{"text":"cached"}`):                                                       "POST shop.exampleTARGET <>; 304 <>",
	har(harHeaders+`,{"name":"Content-Encoding","value":"gzip"}],"postData":{"text":"{}"}`, ""):                           "POST shop.exampleTARGET lost: ...already decoded",
	har(harHeaders+`],"postData":{"text":"\ufffd"}`, ""):                                                                  "POST shop.exampleTARGET lost: ...not UTF-8",
	har(`"postData":{"text":"!","encoding":"base64"}`, ""):                                                                "unusable: ...base64",
	har(`"headers":[{"name":"Host","value":"a"},{"name":"host","value":"h"}]`, ""):                                        "POST hTARGET <>",
	har(harHeaders+`,{"name":"Content-Encoding","value":"br"}],"postData":{`+strings.TrimSuffix(harText, `"`)+`\n"}`, ""): "POST shop.exampleTARGET <BODY>",
	har(`"headers":7`, ""):     "error: entry 1",
	`{"log":{"entries":[{}]}}`: "error: entry 1",
	`{"log":{"entries":[7]}}`:  "error: entry 1",
	`{"log":{"entries":[]}}`:   "error: it holds no",
	"{\n\"log\":{,":            "error: ...at line 2",
	`{"id":1}`:                 "error: ...neither a HAR file",

	// .http files.
	"https://h/a b\n\n###\ncurl h/b\n### c\nPUT h.example/c\n\n{}\n>> out.json":       "GET h/a%20b <>; GET h/b <>; PUT h.example/c <{}>",
	"POST https://h HTTP/1.1\nContent-Length: 0\n\n< ./body.json":                     "POST h/ lost: ...never opened",
	"POST /a HTTP/1.1\n\n<@latin1 /etc/passwd":                                        "POST /a lost: ...never opened",
	"POST https://h\n\n{\"id\":\"{{$guid}}\"}":                                        "POST h/ lost: ...{{$guid}}",
	"POST https://h\nContent-Digest: SUM\n":                                           "POST h/ lost: ...no body",
	"GET {{base}}/a HTTP/1.1\n":                                                       "unusable: ... has a {{variable}}",
	"@a = {{a}}\nGET https://h/{{a}}":                                                 "error: ...refer to themselves",
	"POST https://h\nContent-Digest: " + digest.Make([]byte("{{a}}")) + "\n\n{{a}}\n": "POST h/ <{{a}}>",
	"POST /a HTTP/1.1\nHost: {{host}}\nContent-Digest: SUM\n\nBODY":                   "unusable: ...its Host header",
	"# notes\nsome words":                                                             "error: ...must start with a line like",
	"GET https://h\nbroken":                                                           "error: ...not a header line",

	// Files in no form that is read.
	"":                                      "error: it is empty",
	"some words":                            "error: the first line must be",
	"# a\rGET https://h\r":                  "error: ...CR alone",
	"HTTP/1.1 200 OK\rA: b\n":               "error: ...CR alone",
	`fetch("https://h", {})`:                "error: the first line must be",
	"$s = 1\nInvoke-WebRequest -Uri x":      "error: the first line must be",
	"[  0.011] send HEADERS frame <length=": "error: the first line must be",
}

func TestWhatEachFileHolds(t *testing.T) {
	t.Chdir(t.TempDir())
	for file, want := range files {
		start, part, open := strings.Cut(fill(want), "...")
		got := summary(fill(file))
		if exact := !open && !strings.HasPrefix(want, "error"); !strings.HasPrefix(got, start) || !strings.Contains(got, part) || exact && got != start {
			t.Errorf("%q\n got %q\nwant %q", file, got, fill(want))
		}
	}
	Equal(t, "files that a copied command made", len(Must(os.ReadDir("."))), 0)
}

// In each file, a long body shares its line with what comes before or after it.
func TestLongBodiesKeepTheirBytes(t *testing.T) {
	long := `{"a":"` + strings.Repeat(`2 * 3 < 7 at 0:30 --:-- over HTTP/2, ### a@b [5 bytes data] `, 200) + `"}`
	header := "Content-Digest: " + digest.Make([]byte(long)) + "\n"
	for file, want := range map[string]string{
		"HTTP/1.1 200 OK\n" + header + "\nLONGHTTP/1.1 204 No Content\n\n":           "200 <LONG>; 204 <>",
		"HTTP/1.1 200 OK\n" + header + "\nLONG\n:status: 204\n":                      "200 <LONG>; 204 <>",
		meter + "HTTP/1.1 200 OK\n" + header + "\nLONG":                              "200 <LONG>",
		"< HTTP/2 200\n< " + header + "<\nLONG* Connection #0 to host h left intact": "200 <LONG>",
		"POST https://h\n\nLONG\n> {% a %}\n###\nGET https://h/b":                    "POST h/ <LONG>; GET h/b <>",
	} {
		got := summary(strings.Replace(file, "LONG", long, 1))
		Equal(t, file, strings.Replace(got, long, "LONG", 1), want)
	}
}

func TestHeadersThatCurlWouldSend(t *testing.T) {
	for command, want := range map[string]string{
		`curl h -d a -A me -e from -b k=v -u u:p`:                          "Authorization:[Basic dTpw] Content-Type:[application/x-www-form-urlencoded] Cookie:[k=v] Host:[h] Referer:[from] User-Agent:[me]",
		`curl h --json a --oauth2-bearer t -H 'accept: b' -H 'Empty;'`:     "Accept:[b] Authorization:[Bearer t] Content-Type:[application/json] Empty:[] Host:[h]",
		`curl bücher.example -d a -H Content-Type: -H 'A: 1' --header=A:2`: "A:[1 2] Host:[xn--bcher-kva.example]",
		`curl -G h -d a`: "Host:[h]",
	} {
		Equal(t, command, fmt.Sprint(Must(capture.Read([]byte(command)))[0].Header), "map["+want+"]")
	}
}

func TestDoubtIsStated(t *testing.T) {
	for file, want := range map[string]string{
		asked + "<\n{}":    "save the response with curl -i",
		counted + "BODY\n": "1 blank bytes",
		"POST /a HTTP/1.1\nContent-Digest: SUM\nHost: h\n": "holds no body",
		"POST https://h\n\n{}":                             ".http file",
		`curl ^"h^"`:                                       "Windows",
	} {
		messages := Must(capture.Read([]byte(fill(file))))
		Contains(t, messages[len(messages)-1].Doubt, want)
	}
}

func TestLimits(t *testing.T) {
	many := func(s string) string { return strings.Repeat(s, 10_001) }
	const mebibyte = 1 << 20
	for file, want := range map[string]string{
		many("HTTP/1.1 204 No Content\n\n"):                                   "more than 10000 messages",
		many("> GET / HTTP/2\n>\n"):                                           "more than 10000 messages",
		many("curl h\n"):                                                      "more than 10000 messages",
		many("curl ^\"h^\"\n"):                                                "more than 10000 messages",
		many("###\n"):                                                         "more than 10000 messages",
		"###\ncurl h\n###\n" + many("curl h\n")[7:]:                           "more than 10000 messages",
		`{"log":{"entries":[` + many("{},") + "{}]}}":                         "more than 10000 messages",
		"HTTP/1.1 200 OK\n" + many("A: "+strings.Repeat("b", 110)+"\n"):       "headers are longer",
		"curl h " + strings.Repeat("a", mebibyte):                             "longer than",
		"curl ^\"h^\" " + strings.Repeat("a", mebibyte):                       "longer than",
		"curl h " + many("$("):                                                "nested too deeply",
		"@a=" + many("{{b}}") + "\n@b=" + many("x") + "\nGET https://h/{{a}}": "variables expand",
	} {
		Contains(t, summary(file), want)
	}
}

// fuzzRead checks that a file gives an error or messages, and stays unchanged.
func fuzzRead(f *testing.F, fits func(seed string) bool) {
	seeds := slices.Concat(slices.Collect(maps.Values(requests)), slices.Collect(maps.Keys(files)))
	for _, path := range Must(filepath.Glob(filepath.Join(Root(), "testdata", "field", "capture-*"))) {
		seeds = append(seeds, string(Must(os.ReadFile(path))))
	}
	for _, seed := range seeds {
		if fits(seed) {
			f.Add(fill(seed))
		}
	}
	f.Fuzz(func(t *testing.T, file string) {
		data := []byte(file)
		messages, err := capture.Read(data)
		Equal(t, "the input afterwards", string(data), file)
		Equal(t, "there are messages or an error", len(messages) > 0, err == nil)
		for _, m := range messages {
			if m.Header == nil || (m.Status == 0) == (m.Method == "") || len(m.Body) > 3*len(file) && !strings.Contains(file, "{{") {
				t.Errorf("%+v", m)
			}
		}
	})
}

func holding(part string) func(string) bool {
	return func(seed string) bool { return strings.Contains(seed, part) }
}

func FuzzRaw(f *testing.F)        { fuzzRead(f, holding("HTTP/1.1")) }
func FuzzListing(f *testing.F)    { fuzzRead(f, holding(":path")) }
func FuzzVerbose(f *testing.F)    { fuzzRead(f, holding("\n> ")) }
func FuzzCommand(f *testing.F)    { fuzzRead(f, holding("curl")) }
func FuzzHAR(f *testing.F)        { fuzzRead(f, holding(`"log"`)) }
func FuzzEditorFile(f *testing.F) { fuzzRead(f, holding("T https://")) }
