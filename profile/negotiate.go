package profile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An Agreement is what a business and a platform have in common.
type Agreement struct {
	// Version is the UCP release that both sides use, which is always the platform's.
	Version string

	// Capabilities maps each active capability's name to its version. The map is
	// the caller's own, and the methods follow any change to it.
	Capabilities map[string]string

	// Business is the profile that was negotiated with: the business's main one,
	// or the one that it publishes for an older release.
	Business *Document
}

// A VersionError reports that a business does not serve a platform's UCP
// release. UCP's code for it is version_unsupported.
type VersionError struct {
	Platform  string   // the version in the platform's profile
	Supported []string // the versions that the business serves, newest first
}

// Error names the versions that would work. It is fit to send to the platform.
func (e *VersionError) Error() string {
	problem := "the platform profile's ucp.version is not a date"
	if isDate(e.Platform) { // any other text is fetched content, which is never echoed
		problem = "UCP version " + e.Platform + " is not supported by this business"
	}
	if len(e.Supported) == 0 {
		return problem + "; the business's profile names no valid version: its ucp.version must be a date"
	}
	return problem + "; use a platform profile of version " + strings.Join(e.Supported, " or ")
}

// Negotiate works out the release and the capabilities that two parties share.
//
// The business must serve the platform's release, or the error is a
// [*VersionError]. If it does so through "supported_versions", the profile
// named there is taken from older, and a failure to get it wraps one of this
// package's Err values. Otherwise older is not used, and may be nil.
//
// A capability is active if both sides list it in a common version, and an
// extension only if a capability that it extends is active too. Businesses on
// the releases of January 2026 serve any earlier release, and match capabilities
// by name alone, keeping their own versions. Since 2026-08-25 a business's capability
// with no "schema" is never active, while a platform's is accepted. Schemas are not
// fetched, so their "requires" is not applied.
func Negotiate(ctx context.Context, business, platform *Document, older Source) (Agreement, error) {
	platform = platform.orEmpty()
	business, err := business.orEmpty().profileFor(ctx, platform.version, older)
	if err != nil {
		return Agreement{}, err
	}
	a := Agreement{Version: platform.version, Capabilities: map[string]string{}, Business: business}
	for name, offers := range business.offers {
		if version := activeVersion(business.version, offers, platform.offers[name]); version != "" {
			a.Capabilities[name] = version
		}
	}
	a.dropOrphans()
	return a, nil
}

// profileFor returns the business's profile for a platform's version.
func (d *Document) profileFor(ctx context.Context, version string, older Source) (*Document, error) {
	if version != "" && version == d.version {
		return d, nil
	}
	if url, listed := d.supported[version]; listed {
		return olderProfile(ctx, older, url, version)
	}
	isEarlier := isDate(version) && version < d.version
	if isEarlier && d.servesEarlierReleases() {
		return d, nil
	}
	return nil, &VersionError{Platform: version, Supported: d.servedVersions()}
}

// servesEarlierReleases reports whether the profile is from before versions had to match exactly.
func (d *Document) servesEarlierReleases() bool {
	return isDate(d.version) && d.version < exactRelease
}

// servedVersions returns the versions that a business serves, newest first.
func (d *Document) servedVersions() []string {
	versions := slices.Collect(maps.Keys(d.supported))
	if isDate(d.version) {
		versions = append(versions, d.version)
	}
	if d.servesEarlierReleases() && d.version > firstRelease {
		versions = append(versions, firstRelease)
	}
	slices.Sort(versions)
	slices.Reverse(versions)
	return slices.Compact(versions)
}

func olderProfile(ctx context.Context, older Source, url, version string) (*Document, error) {
	if older == nil {
		return nil, fail(ErrUnreachable,
			"the business has a separate profile for version %s, and there is no Source to get it from", version)
	}
	doc, err := older.Profile(ctx, url, "")
	if err != nil {
		return nil, fmt.Errorf("the business's profile for version %s: %w", version, err)
	}
	if doc.Version() != version {
		return nil, fail(ErrMalformed,
			"the profile that supported_versions names for %s has another ucp.version", version)
	}
	return doc, nil
}

// activeVersion returns the version in which a capability is active, or "".
// Both parties' offers are sorted newest first.
func activeVersion(release string, business, platform []offer) string {
	for _, o := range business {
		if o.noSchema && release >= currentRelease {
			continue // a platform has to ignore it
		}
		if _, shared := slices.BinarySearchFunc(platform, o, newestFirst); shared {
			return o.version
		}
	}
	if release < exactRelease && len(platform) > 0 {
		return business[0].version // these releases match by name alone
	}
	return ""
}

// parents returns what an active capability extends, according to the business.
func (a Agreement) parents(name string) []string {
	offers := a.Business.orEmpty().offers[name]
	if i, ok := slices.BinarySearchFunc(offers, offer{version: a.Capabilities[name]}, newestFirst); ok {
		return offers[i].extends
	}
	return nil
}

// extensions returns, for each name, the active capabilities that extend it.
func (a Agreement) extensions() map[string][]string {
	extensions := map[string][]string{}
	for name := range a.Capabilities {
		for _, parent := range a.parents(name) {
			extensions[parent] = append(extensions[parent], name)
		}
	}
	return extensions
}

// dropOrphans removes each extension whose parents are all inactive, and then
// the extensions that this orphans. It counts each extension's lost parents, so
// that a hostile profile's long chain takes linear time.
func (a Agreement) dropOrphans() {
	extensions := a.extensions()
	var inactive []string
	for parent := range extensions {
		if _, active := a.Capabilities[parent]; !active {
			inactive = append(inactive, parent)
		}
	}
	lostParents := map[string]int{}
	for len(inactive) > 0 {
		parent := inactive[0]
		inactive = inactive[1:]
		for _, name := range extensions[parent] {
			lostParents[name]++
			if lostParents[name] == len(a.parents(name)) {
				delete(a.Capabilities, name)
				inactive = append(inactive, name)
			}
		}
	}
}
