package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/jwk"
)

// A Role is the side that a profile describes.
type Role int

// The two roles.
const (
	Business Role = iota // a merchant, which serves calls and sends order webhooks
	Platform             // an agent, which makes calls and receives order webhooks
)

const maxProblems = 100

var reverseDomain = regexp.MustCompile(`^[a-z][a-z0-9-]*(\.[a-z0-9][a-z0-9_-]*)+$`)

// Validate checks a profile against the rules that its own UCP release sets for
// a role. Keys are optional, but none may be private and no signing key may be broken.
// A byte-order mark is ignored. See also [Warnings].
//
// The error joins one sentence for each of the first 100 problems, as
// [errors.Join] does. Each names the place and the remedy, and wraps [ErrMalformed].
func Validate(data []byte, role Role) error {
	if role != Business && role != Platform {
		return errors.New("the role must be profile.Business or profile.Platform")
	}
	if len(data) > httpx.ProfileLimit {
		return errors.Join(fail(ErrMalformed, "the profile is larger than %d bytes, which verifiers refuse; shorten it", httpx.ProfileLimit))
	}
	return errors.Join(validate(data, role).problems...)
}

// Warnings returns a sentence for each service or capability in a valid profile that
// the other side has to ignore, with the remedy. It returns at most 100.
func Warnings(data []byte, role Role) []string {
	if len(data) > httpx.ProfileLimit {
		return nil
	}
	return validate(data, role).warnings
}

func validate(data []byte, role Role) *validator {
	data = savedText(data)
	v := &validator{platform: role == Platform}
	if line := jsonobj.BrokenLine(data); line > 0 {
		v.report("the profile", "is not valid JSON; mend the syntax at line %d", line)
	} else if top, ok := v.object(node{"the profile", data}); ok {
		top.place = ""
		v.ucp(top)
		v.keys(top, "keys")
		v.keys(top, "signing_keys")
		v.misplacedSecrets(top, "keys")
		v.misplacedSecrets(top, "signing_keys")
	}
	return v
}

type validator struct {
	platform bool
	release  string // whose rules apply
	dated    bool   // whether release is the profile's own version, and not a guess
	problems []error
	warnings []string
}

// A node is a JSON value and its place in the profile. An absent value is nil,
// and the checks pass over it: member has reported it if it was required.
type node struct {
	place string
	value json.RawMessage
}

// An object is a node that has been split into its members.
type object struct {
	place string
	jsonobj.Object
}

func (v *validator) report(place, format string, args ...any) {
	if len(v.problems) < maxProblems {
		v.problems = append(v.problems, fail(ErrMalformed, "%s %s", place, fmt.Sprintf(format, args...)))
	}
}

// member finds a member. hint says what to add when a required one is missing.
func (v *validator) member(o object, name string, required bool, hint string) node {
	place := name
	if o.place != "" {
		place = o.place + "." + name
	}
	value, err := o.Get(name)
	switch {
	case err != nil:
		v.report(place, "appears twice; keep one")
	case value == nil && required:
		v.report(place, "is missing; add %s", hint)
	case value == nil && slices.ContainsFunc(o.Object, func(m jsonobj.Member) bool { return m.Name == name }):
		v.report(place, "is null; leave it out, or give %s", hint)
	}
	return node{place, value}
}

func (v *validator) object(n node) (object, bool) {
	parsed, err := jsonobj.Parse(n.value)
	if err != nil && n.value != nil {
		v.report(n.place, "must be a JSON object, in { and }")
	}
	return object{n.place, parsed}, err == nil
}

// each checks that n is an array of objects, and calls check for each.
func (v *validator) each(n node, check func(object)) {
	if n.value != nil && n.value[0] != '[' {
		v.report(n.place, "must be an array of objects; put its entries in [ and ]")
		return
	}
	for i, element := range elements(n.value) {
		if o, ok := v.object(node{fmt.Sprintf("%s[%d]", n.place, i), element}); ok {
			check(o)
		}
	}
}

// named checks that n is an object whose names have a form, and calls check for each member.
func (v *validator) named(n node, names form, check func(name string, n node)) {
	o, _ := v.object(n)
	seen := map[string]bool{}
	for _, m := range o.Object {
		place := fmt.Sprintf("%s[%.80q]", n.place, m.Name)
		if seen[m.Name] {
			v.report(place, "appears twice; keep one")
		} else if !names.fits(m.Name) {
			v.report(place, "needs another name: %s", names.hint)
		}
		seen[m.Name] = true
		check(m.Name, node{place, m.Value})
	}
}

// A form is what a string must look like.
type form struct {
	hint string
	fits func(string) bool
}

var (
	anyText = form{"a string that is not empty", func(s string) bool { return s != "" }}
	date    = form{`a date of the form YYYY-MM-DD, such as "` + currentRelease + `"`, isDate}
	dotted  = form{`a reverse-domain name in lower case, such as "com.example.loyalty"`, func(s string) bool {
		return len(s) <= maxName && reverseDomain.MatchString(s)
	}}
	link = form{`an absolute URL, such as "https://ucp.dev/..."`, func(s string) bool {
		u, err := url.Parse(s)
		return err == nil && u.IsAbs()
	}}
	address = form{"an https URL without credentials (or http on localhost)", func(s string) bool {
		_, err := httpx.ParseURL(s)
		return err == nil
	}}
	transports = form{`"rest", "mcp", "a2a" or "embedded"`, func(s string) bool {
		return s == "rest" || s == "mcp" || s == "a2a" || s == "embedded"
	}}
)

// text returns n's string if it has the form, and "" otherwise. The value is
// never quoted in the report, since a URL's query may be secret.
func (v *validator) text(n node, f form) string {
	if s, ok := jsonobj.String(n.value); ok && f.fits(s) {
		return s
	}
	if n.value != nil {
		v.report(n.place, "is not valid; it must be %s", f.hint)
	}
	return ""
}

func (v *validator) field(o object, name string, required bool, f form) string {
	return v.text(v.member(o, name, required, f.hint), f)
}

func (v *validator) ucp(top object) {
	const emptyObject = "an object, which may be {}"
	ucp, ok := v.object(v.member(top, "ucp", true, `an object with "version", "services" and "payment_handlers"`))
	if !ok {
		return
	}
	v.release = v.field(ucp, "version", true, date)
	if v.dated = v.release != ""; !v.dated {
		v.release = currentRelease
		if list := ucp.At("capabilities"); list != nil && list[0] == '[' {
			v.release = firstRelease
		}
	}
	v.named(v.member(ucp, "supported_versions", false, emptyObject), date, func(version string, n node) {
		if v.text(n, address); v.dated && isDate(version) && version > v.release {
			v.report(n.place, "is newer than ucp.version; make the newest release the main profile")
		}
	})
	if v.release < registryRelease {
		// That release's own example of a platform has no services.
		v.named(v.member(ucp, "services", !v.platform, emptyObject), dotted, v.firstService)
		v.each(v.member(ucp, "capabilities", true, "an array, which may be []"), func(entry object) {
			v.field(entry, "name", true, dotted)
			v.capability("", entry)
		})
		return
	}
	v.registry(v.member(ucp, "services", true, emptyObject), v.service)
	v.registry(v.member(ucp, "capabilities", false, emptyObject), v.capability)
	v.registry(v.member(ucp, "payment_handlers", true, emptyObject), func(_ string, entry object) {
		v.field(entry, "id", true, anyText)
		v.entry(entry, v.platform, v.platform)
	})
}

// registry checks an object that maps reverse-domain names to arrays of entries.
func (v *validator) registry(n node, check func(name string, entry object)) {
	if n.value != nil && n.value[0] == '[' {
		v.report(n.place, `is an array, but since %s it must be an object, as in {"<name>":[{"version":...}]}`, registryRelease)
		return
	}
	v.named(n, dotted, func(name string, entries node) {
		v.each(entries, func(entry object) { check(name, entry) })
	})
}

// entry checks what all entries share, and reports whether that was in order.
func (v *validator) entry(entry object, needsSpec, needsSchema bool) bool {
	before := len(v.problems)
	v.field(entry, "version", true, date)
	v.field(entry, "spec", needsSpec, link)
	v.field(entry, "schema", needsSchema, link)
	v.object(v.member(entry, "config", false, "an object"))
	return len(v.problems) == before
}

func (v *validator) counts(name string, entry object) {
	if why := whyIgnored(v.release, name, entry.Object); why != "" && v.dated && len(v.warnings) < maxProblems {
		v.warnings = append(v.warnings, entry.place+" would be ignored, because "+why)
	}
}

func (v *validator) service(name string, entry object) {
	transport := v.field(entry, "transport", true, transports)
	v.field(entry, "endpoint", transport != "embedded" && (!v.platform || v.release < exactRelease), address)
	if v.entry(entry, v.platform, v.platform && transport != "a2a") {
		v.counts(name, entry)
	}
}

// firstService checks a service of 2026-01-11, which holds its transports as members.
func (v *validator) firstService(_ string, n node) {
	service, ok := v.object(n)
	if !ok {
		return
	}
	v.entry(service, true, false)
	for _, transport := range []string{"rest", "mcp"} {
		if binding, ok := v.object(v.member(service, transport, false, "an object")); ok {
			v.field(binding, "schema", true, link)
			v.field(binding, "endpoint", true, address)
		}
	}
}

func (v *validator) capability(name string, entry object) {
	full := v.platform || v.release < registryRelease
	if v.entry(entry, full, full || v.release >= currentRelease) {
		v.counts(name, entry)
	}
	extends := v.member(entry, "extends", false, dotted.hint)
	parents := elements(extends.value)
	if len(parents) == 0 || v.release < exactRelease { // where no array will do
		parents = []json.RawMessage{extends.value}
	}
	for _, parent := range parents {
		v.text(node{extends.place, parent}, dotted)
	}
}

func (v *validator) keys(top object, name string) {
	list, err := top.Get(name) // null stands for no keys
	if err != nil {
		v.report(name, "appears twice; keep one")
	}
	if len(elements(list)) > defaultMaxKeys {
		v.report(name, "has more than %d keys, which verifiers refuse; remove the retired ones", defaultMaxKeys)
	}
	v.each(node{name, list}, v.key)
}

func (v *validator) key(key object) {
	before := len(v.problems)
	v.field(key, "kid", true, anyText)
	kty := v.field(key, "kty", true, anyText)
	if v.release >= currentRelease && (kty == "EC" || kty == "OKP") {
		v.field(key, "crv", true, anyText)
		v.field(key, "x", true, anyText)
		if kty == "EC" {
			v.field(key, "y", true, anyText)
		}
	}
	complete := len(v.problems) == before
	err := whyUnusable(key.Bytes())
	forOthers := errors.Is(err, jwk.ErrUnsupported) || errors.Is(err, jwk.ErrNotForSigning)
	if errors.Is(err, jwk.ErrPrivate) || err != nil && complete && !forOthers {
		v.reportKey(key.place, err)
	}
}

// misplacedSecrets looks under "ucp", where verifiers read no keys but anyone can read a private one.
func (v *validator) misplacedSecrets(top object, name string) {
	for i, key := range elements(top.At("ucp", name)) {
		if err := whyUnusable(key); errors.Is(err, jwk.ErrPrivate) {
			v.reportKey(fmt.Sprintf("ucp.%s[%d]", name, i), err)
		}
	}
}

func (v *validator) reportKey(place string, why error) {
	if len(v.problems) < maxProblems {
		v.problems = append(v.problems, &Error{Kind: ErrMalformed, Message: place + " cannot be used", Err: why})
	}
}

// whyUnusable returns the reason why verifiers skip a key, or nil.
func whyUnusable(key []byte) error {
	set, err := jwk.ParseSet(fmt.Appendf(nil, "[%s]", key), 1)
	if err != nil {
		return err
	}
	return set.Entries()[0].Err
}
