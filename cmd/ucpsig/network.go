package main

import (
	"crypto/x509"
	"fmt"
	"net/netip"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/profile"
)

// networkFlags declares the flags of commands that fetch a profile.
func (c *cli) networkFlags(flags *pflag.FlagSet) func() (profile.Network, error) {
	loopback := flags.Bool("allow-loopback", false, "allow profiles on this machine, also over http")
	private := flags.StringArray("allow-prefix", nil, "allow profiles in a private range, such as 10.0.0.0/8 (`CIDR`, repeatable)")
	roots := flags.String("cacert", "", "trust the certificate authorities in `FILE` and not the system's")
	return func() (profile.Network, error) {
		network := profile.Network{AllowLoopback: *loopback}
		for _, text := range *private {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				return network, fmt.Errorf("--allow-prefix: %w", err)
			}
			network.AllowPrefixes = append(network.AllowPrefixes, prefix)
		}
		if *roots == "" {
			return network, nil
		}
		pem, err := c.readText(*roots)
		if network.RootCAs = x509.NewCertPool(); err == nil && !network.RootCAs.AppendCertsFromPEM(pem) {
			err = fmt.Errorf("%s has no PEM certificate", *roots)
		}
		return network, err
	}
}
