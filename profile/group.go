package profile

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/ucpsig/ucpsig/internal/netguard"
)

// A group is a set of URLs that one party may control, and so gets one share of
// the fetch slots and of the fetch budget. Each URL is in several groups.
type group struct {
	id uint64 // a hash, so that a long host name takes no memory
	*share
}

func newGroup(seed maphash.Seed, name string, s *share) group {
	return group{id: maphash.String(seed, name), share: s}
}

// A share limits a group by what is left over. A group may thus use spare capacity
// while nobody else wants it, and several greedy groups still leave some.
type share struct {
	slotsPerFree int     // the group waits while it holds more than this many slots for each free one
	maxReserve   float64 // the part of the budget's burst that it has to leave when it floods
}

// The narrower group has the smaller share. A flood therefore meets its own limit
// while its neighbours on the same hosting domain or CDN address still have room.
// A site is a registrable domain, such as example.co.uk, or an address.
var (
	oneOrigin  = &share{slotsPerFree: 1, maxReserve: 1.0 / 2} // one host name on one port
	onePort    = &share{slotsPerFree: 2, maxReserve: 1.0 / 3} // one site on one port
	otherPorts = &share{slotsPerFree: 4, maxReserve: 1.0 / 6} // one site on all ports but 443 together
)

// urlGroups returns the groups that are known before a URL's host is resolved.
func urlGroups(seed maphash.Seed, normalized string) []group {
	u, err := url.Parse(normalized)
	if err != nil {
		u = &url.URL{} // its fetch fails at once
	}
	host := strings.TrimSuffix(u.Hostname(), ".")
	port := cmp.Or(u.Port(), "443")
	groups := siteGroups(seed, hostSite(host), port)
	return append(groups, newGroup(seed, host+" "+port, oneOrigin))
}

// siteGroups returns the groups of a registrable domain or an address.
func siteGroups(seed maphash.Seed, site, port string) []group {
	groups := []group{newGroup(seed, site+" "+port, onePort)}
	// Anyone can name a CDN's closed ports, which must not use up its shops' share.
	if port != "443" {
		groups = append(groups, newGroup(seed, site, otherPorts))
	}
	return groups
}

// hostSite names the site that a URL's host belongs to.
func hostSite(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addressSite(addr)
	}
	if domain, err := publicsuffix.EffectiveTLDPlusOne(host); err == nil {
		return domain
	}
	return host
}

// addressSite names an IPv4 address, or the /64 that one IPv6 customer is given.
func addressSite(addr netip.Addr) string {
	addr = netguard.Destination(addr)
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64)) // the length always fits
	return prefix.String()
}
