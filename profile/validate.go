package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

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

// Validate checks a profile against the rules that its own UCP release sets for a role.
// A date between two releases, or after the last, follows the release before it.
// A byte-order mark is ignored. See also [Warnings].
//
// A business's services need an endpoint, and a platform's entries a spec and a schema.
// Endpoints and the URLs in "supported_versions" must be https, or http on loopback.
// Keys are optional, but none may be private, and a signing key must be on its curve
// and have no "alg" that does not fit it.
//
// The error joins one sentence for each of the first 100 problems, as
// [errors.Join] does. Each names the place and the remedy, and wraps [ErrMalformed].
func Validate(data []byte, role Role) error {
	if role != Business && role != Platform {
		return errors.New("the role must be profile.Business or profile.Platform")
	}
	if len(data) > httpx.ProfileLimit {
		return errors.Join(fail(ErrMalformed,
			"the profile is larger than %d bytes, which verifiers refuse; shorten it", httpx.ProfileLimit))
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
	data = toUTF8(data)
	v := &validator{isPlatform: role == Platform}
	if line := jsonobj.BrokenLine(data); line > 0 {
		v.report("the profile", "is not valid JSON; mend the syntax at line %d", line)
		return v
	}
	if !utf8.Valid(data) {
		v.report("the profile", "is not UTF-8, which JSON must be; save it in that encoding")
	}
	top, ok := v.checkObject(node{place: "the profile", value: data})
	if !ok {
		return v
	}
	top.place = "" // its members go by their own names
	v.checkUCP(top)
	v.checkKeys(top, "keys")
	v.checkKeys(top, "signing_keys")
	v.checkMisplacedKeys(top, "keys")
	v.checkMisplacedKeys(top, "signing_keys")
	return v
}

func (v *validator) checkUCP(top object) {
	const emptyObject = "an object, which may be {}"
	member := v.member(top, "ucp", required, `an object with "version", "services" and "payment_handlers"`)
	ucp, ok := v.checkObject(member)
	if !ok {
		return
	}
	v.release = v.checkField(ucp, "version", required, dateForm)
	v.dated = v.release != ""
	if !v.dated {
		v.release = guessRelease(ucp)
	}
	versions := v.member(ucp, "supported_versions", optional, emptyObject)
	v.eachMember(versions, dateForm, v.checkSupportedVersion)

	if v.release < registryRelease {
		needsServices := !v.isPlatform // that release's own example of a platform has none
		services := v.member(ucp, "services", needsServices, emptyObject)
		v.eachMember(services, nameForm, v.checkFirstReleaseService)
		capabilities := v.member(ucp, "capabilities", required, "an array, which may be []")
		v.eachElement(capabilities, v.checkFirstReleaseCapability)
		return
	}
	services := v.member(ucp, "services", required, emptyObject)
	v.checkRegistry(services, v.checkService)
	capabilities := v.member(ucp, "capabilities", optional, emptyObject)
	v.checkRegistry(capabilities, v.checkCapability)
	handlers := v.member(ucp, "payment_handlers", required, emptyObject)
	v.checkRegistry(handlers, v.checkPaymentHandler)
}

// guessRelease picks the rules for a profile with no valid version, so that the rest can be checked.
func guessRelease(ucp object) string {
	if isArray(ucp.At("capabilities")) {
		return firstRelease
	}
	return currentRelease
}

func (v *validator) checkSupportedVersion(version string, url node) {
	v.checkText(url, endpointForm)
	isNewer := v.dated && isDate(version) && version > v.release
	if isNewer {
		v.report(url.place, "is newer than ucp.version; make the newest release the main profile")
	}
}

// checkRegistry checks an object that maps reverse-domain names to arrays of entries.
func (v *validator) checkRegistry(n node, check func(name string, entry object)) {
	if isArray(n.value) {
		v.report(n.place,
			`is an array, but since %s it must be an object, as in {"<name>":[{"version":...}]}`, registryRelease)
		return
	}
	v.eachMember(n, nameForm, func(name string, entries node) {
		v.eachElement(entries, func(entry object) { check(name, entry) })
	})
}

// neededLinks says which links an entry must have.
type neededLinks struct {
	spec   bool
	schema bool
}

// checkEntry checks what all entries share, and reports whether that was in order.
func (v *validator) checkEntry(entry object, needs neededLinks) bool {
	before := len(v.problems)
	v.checkField(entry, "version", required, dateForm)
	v.checkField(entry, "spec", needs.spec, linkForm)
	v.checkField(entry, "schema", needs.schema, linkForm)
	config := v.member(entry, "config", optional, "an object")
	v.checkObject(config)
	return len(v.problems) == before
}

func (v *validator) warnIfIgnored(name string, entry object) {
	if !v.dated || len(v.warnings) >= maxProblems {
		return
	}
	if why := whyIgnored(v.release, name, entry.Object); why != "" {
		v.warnings = append(v.warnings, entry.place+" would be ignored, because "+why)
	}
}

func (v *validator) checkService(name string, entry object) {
	transport := v.checkField(entry, "transport", required, transportForm)
	onlyCalls := v.isPlatform && v.release >= exactRelease
	needsEndpoint := transport != "embedded" && !onlyCalls
	v.checkField(entry, "endpoint", needsEndpoint, endpointForm)
	valid := v.checkEntry(entry, neededLinks{
		spec:   v.isPlatform,
		schema: v.isPlatform && transport != "a2a",
	})
	if valid {
		v.warnIfIgnored(name, entry)
	}
}

// checkFirstReleaseService checks a service of 2026-01-11, which holds its transports as members.
func (v *validator) checkFirstReleaseService(_ string, n node) {
	service, ok := v.checkObject(n)
	if !ok {
		return
	}
	v.checkEntry(service, neededLinks{spec: true})
	for _, transport := range []string{"rest", "mcp"} {
		member := v.member(service, transport, optional, "an object")
		binding, ok := v.checkObject(member)
		if !ok {
			continue
		}
		v.checkField(binding, "schema", required, linkForm)
		v.checkField(binding, "endpoint", required, endpointForm)
	}
}

func (v *validator) checkCapability(name string, entry object) {
	needsBoth := v.isPlatform || v.release < registryRelease
	valid := v.checkEntry(entry, neededLinks{
		spec:   needsBoth,
		schema: needsBoth || v.release >= currentRelease,
	})
	if valid {
		v.warnIfIgnored(name, entry)
	}
	extends := v.member(entry, "extends", optional, nameForm.hint)
	parents := elements(extends.value)
	if len(parents) == 0 || v.release < exactRelease {
		// It must be one name, since an empty array is never valid and January allows no array.
		parents = []json.RawMessage{extends.value}
	}
	for _, parent := range parents {
		v.checkText(node{place: extends.place, value: parent}, nameForm)
	}
}

// checkFirstReleaseCapability checks a capability of 2026-01-11, which holds its name as a member.
func (v *validator) checkFirstReleaseCapability(entry object) {
	name := v.checkField(entry, "name", required, nameForm)
	v.checkCapability(name, entry)
}

func (v *validator) checkPaymentHandler(_ string, entry object) {
	v.checkField(entry, "id", required, textForm)
	v.checkEntry(entry, neededLinks{spec: v.isPlatform, schema: v.isPlatform})
}

func (v *validator) checkKeys(top object, name string) {
	list, err := top.Get(name) // null stands for no keys
	if err != nil {
		v.report(name, "appears twice; keep one")
	}
	if len(elements(list)) > defaultMaxKeys {
		v.report(name, "has more than %d keys, which verifiers refuse; remove the retired ones", defaultMaxKeys)
	}
	v.eachElement(node{place: name, value: list}, v.checkKey)
}

func (v *validator) checkKey(key object) {
	before := len(v.problems)
	v.checkField(key, "kid", required, textForm)
	kty := v.checkField(key, "kty", required, textForm)
	hasCurve := kty == "EC" || kty == "OKP"
	if hasCurve && v.release >= currentRelease {
		v.checkField(key, "crv", required, textForm)
		v.checkField(key, "x", required, textForm)
		if kty == "EC" {
			v.checkField(key, "y", required, textForm)
		}
	}
	alreadyReported := len(v.problems) > before

	why := whyUnusable(key.Bytes())
	isPrivate := errors.Is(why, jwk.ErrPrivate)
	isBroken := why != nil && !isForOtherUse(why)
	if isPrivate || (isBroken && !alreadyReported) {
		v.reportKey(key.place, why)
	}
}

// checkMisplacedKeys looks under "ucp", where verifiers read no keys but anyone can read a private one.
func (v *validator) checkMisplacedKeys(top object, name string) {
	for i, key := range elements(top.At("ucp", name)) {
		if why := whyUnusable(key); errors.Is(why, jwk.ErrPrivate) {
			v.reportKey(fmt.Sprintf("ucp.%s[%d]", name, i), why)
		}
	}
}

func (v *validator) reportKey(place string, why error) {
	v.add(&Error{Kind: ErrMalformed, Message: place + " cannot be used", Err: why})
}

// whyUnusable returns the reason why verifiers skip a key, or nil.
func whyUnusable(key []byte) error {
	set, err := jwk.ParseSet(fmt.Appendf(nil, "[%s]", key), 1)
	if err != nil {
		return err
	}
	return set.Entries()[0].Err
}
