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

// A share limits a group by what is left over, so a group may use spare capacity
// while nobody else wants it, and several greedy groups still leave some.
type share struct {
	slots   int     // the group waits while it holds more than this many slots for each free one
	reserve float64 // the part of the budget that it has to leave, at its greediest
}

// The narrower group has the smaller share. A flood therefore meets its own limit
// while its neighbours on the same hosting domain or CDN address still have room.
var (
	oneOrigin  = &share{slots: 1, reserve: 1.0 / 2} // a host name and port
	onePort    = &share{slots: 2, reserve: 1.0 / 3} // a registrable domain or an address, and a port
	otherPorts = &share{slots: 4, reserve: 1.0 / 6} // the same, on all ports but 443 together
)

// urlGroups returns the groups that are known before a URL's host is resolved.
func urlGroups(seed maphash.Seed, normalized string) []group {
	u, err := url.Parse(normalized)
	if err != nil {
		u = &url.URL{} // its fetch fails at once
	}
	host, port := strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), "443")
	site := host
	if addr, err := netip.ParseAddr(host); err == nil {
		site = addressSite(addr)
	} else if domain, err := publicsuffix.EffectiveTLDPlusOne(host); err == nil {
		site = domain
	}
	return append(siteGroups(seed, site, port), group{maphash.String(seed, host+" "+port), oneOrigin})
}

// siteGroups returns the groups of a registrable domain or an address.
func siteGroups(seed maphash.Seed, site, port string) []group {
	groups := []group{{maphash.String(seed, site+" "+port), onePort}}
	// Anyone can name a CDN's closed ports, which must not use up its shops' share.
	if port != "443" {
		groups = append(groups, group{maphash.String(seed, site), otherPorts})
	}
	return groups
}

// addressSite names an IPv4 address, or the /64 that one IPv6 customer is given.
func addressSite(addr netip.Addr) string {
	addr = netguard.Destination(addr)
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64)) // the length always fits
	return prefix.String()
}
