package profile

// This file has the tools with which validate.go walks a profile's JSON.
//
// No check stops at the first problem. Each reports what it finds, with its place, and the
// walk goes on. An absent value is nil, and the checks pass over it, because the lookup of
// the member has already reported it if it was required.

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// maxProblems limits the problems, and apart from them the warnings, that one profile gets.
const maxProblems = 100

// These name the argument that says whether a member must be present.
const (
	required = true
	optional = false
)

// A validator collects what is wrong with one profile.
type validator struct {
	isPlatform bool
	release    string // whose rules apply
	dated      bool   // whether release is the profile's own version, and not a guess

	problems []error
	warnings []string
}

// A node is a JSON value and its place in the profile.
type node struct {
	place string
	value json.RawMessage
}

// An object is a node that has been split into its members.
type object struct {
	place string
	jsonobj.Object
}

// mentions reports whether the object has a member of this name, even a null one.
func (o object) mentions(name string) bool {
	return slices.ContainsFunc(o.Object, func(m jsonobj.Member) bool { return m.Name == name })
}

func (v *validator) add(problem *Error) {
	if len(v.problems) < maxProblems {
		v.problems = append(v.problems, problem)
	}
}

func (v *validator) report(place, format string, args ...any) {
	v.add(fail(ErrMalformed, "%s %s", place, fmt.Sprintf(format, args...)))
}

// member finds a member. hint says what to add when a needed one is missing.
func (v *validator) member(o object, name string, needed bool, hint string) node {
	place := name
	if o.place != "" {
		place = o.place + "." + name
	}
	value, err := o.Get(name)
	switch {
	case err != nil:
		v.report(place, "appears twice; keep one")
	case value == nil && needed:
		v.report(place, "is missing; add %s", hint)
	case value == nil && o.mentions(name):
		v.report(place, "is null; leave it out, or give %s", hint)
	}
	return node{place: place, value: value}
}

// checkObject splits n into its members, and returns false if n is absent or no object.
func (v *validator) checkObject(n node) (object, bool) {
	parsed, err := jsonobj.Parse(n.value)
	if err != nil && n.value != nil {
		v.report(n.place, "must be a JSON object, in { and }")
	}
	return object{place: n.place, Object: parsed}, err == nil
}

// eachElement checks that n is an array of objects, and calls check for each.
func (v *validator) eachElement(n node, check func(object)) {
	if n.value != nil && !isArray(n.value) {
		v.report(n.place, "must be an array of objects; put its entries in [ and ]")
		return
	}
	for i, element := range elements(n.value) {
		o, ok := v.checkObject(node{place: fmt.Sprintf("%s[%d]", n.place, i), value: element})
		if ok {
			check(o)
		}
	}
}

// eachMember checks that n is an object whose names have a form, and calls check for each member.
func (v *validator) eachMember(n node, names form, check func(name string, n node)) {
	o, _ := v.checkObject(n)
	seen := map[string]bool{}
	for _, m := range o.Object {
		place := fmt.Sprintf("%s[%.80q]", n.place, m.Name)
		if seen[m.Name] {
			v.report(place, "appears twice; keep one")
		} else if !names.fits(m.Name) {
			v.report(place, "needs another name: %s", names.hint)
		}
		seen[m.Name] = true
		check(m.Name, node{place: place, value: m.Value})
	}
}

// checkText returns n's string if it has the form, and "" otherwise. The value is
// never quoted in the report, since a URL's query may be secret.
func (v *validator) checkText(n node, f form) string {
	if s, ok := jsonobj.String(n.value); ok && f.fits(s) {
		return s
	}
	if n.value != nil {
		v.report(n.place, "is not valid; it must be %s", f.hint)
	}
	return ""
}

// checkField is checkText for a member of o.
func (v *validator) checkField(o object, name string, needed bool, f form) string {
	n := v.member(o, name, needed, f.hint)
	return v.checkText(n, f)
}

// A form is what a string must look like.
type form struct {
	hint string
	fits func(string) bool
}

var reverseDomain = regexp.MustCompile(`^[a-z][a-z0-9-]*(\.[a-z0-9][a-z0-9_-]*)+$`)

var (
	textForm = form{
		hint: "a string that is not empty",
		fits: func(s string) bool { return s != "" },
	}
	dateForm = form{
		hint: `a date of the form YYYY-MM-DD, such as "` + currentRelease + `"`,
		fits: isDate,
	}
	nameForm = form{
		hint: `a reverse-domain name in lower case, such as "com.example.loyalty"`,
		fits: func(s string) bool { return len(s) <= maxName && reverseDomain.MatchString(s) },
	}
	linkForm = form{
		hint: `an absolute URL, such as "https://ucp.dev/..."`,
		fits: func(s string) bool {
			u, err := url.Parse(s)
			return err == nil && u.IsAbs()
		},
	}
	endpointForm = form{
		hint: "an https URL without credentials (or http on localhost)",
		fits: func(s string) bool {
			_, err := httpx.ParseURL(s)
			return err == nil
		},
	}
	transportForm = form{
		hint: `"rest", "mcp", "a2a" or "embedded"`,
		fits: func(s string) bool { return slices.Contains([]string{"rest", "mcp", "a2a", "embedded"}, s) },
	}
)
