package profile_test

import (
	"net/netip"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
)

// These addresses are only ever given to the check, never dialled.
func TestAddressGuard(t *testing.T) {
	staging := profile.Network{AllowPrefixes: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	local := profile.Network{AllowLoopback: true}
	for allowedBy, addresses := range map[string]string{
		"all":     "93.184.216.34 2606:4700::1111 ::ffff:93.184.216.34 64:ff9b::5db8:d822",
		"local":   "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1",
		"staging": "10.1.2.3 ::ffff:10.1.2.3",
		"none": `0.0.0.0 :: 10.2.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255
			fe80::1%eth0 fd00:ec2::254 ff02::1 2001:db8::1%eth0 2001::1 2002:a00:1:: ::a00:1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b::7f00:1 64:ff9b:1::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			for name, network := range map[string]profile.Network{"default": {}, "local": local, "staging": staging} {
				Equal(t, text+" allowed by "+name, network.CheckAddr(netip.MustParseAddr(text)) == nil, allowedBy == "all" || allowedBy == name)
			}
		}
	}
	ErrorContains(t, local.CheckAddr(netip.Addr{}), "not allowed")
}
