package main

import (
	"context"

	"github.com/ucpsig/ucpsig/profile"
)

// A source gives the profile file, or else fetches, for the expected URL or any.
type source struct {
	only     string
	document []byte
	resolver *profile.Resolver
	network  profile.Network
}

func (v *verifier) source() (*source, error) {
	network, err := v.network()
	if err != nil {
		return nil, err
	}
	s := &source{network: network}
	if v.profileURL != "" {
		if s.only, err = profile.NormalizeURL(v.profileURL); err != nil {
			s.only = v.profileURL // nothing matches it, and verification says why
		}
	}
	if v.document != "" {
		s.document, err = v.readText(v.document)
	} else {
		s.resolver, err = profile.NewResolver(profile.ResolverConfig{Network: network})
	}
	return s, err
}

func (s *source) Profile(ctx context.Context, url, keyID string) (*profile.Document, error) {
	switch err := checkLocal(s.network, url, s.resolver != nil); {
	case err != nil:
		return nil, err
	case s.only != "" && url != s.only:
		return nil, &profile.Error{Kind: profile.ErrNotTrusted, Message: "UCP-Agent names another profile than --profile-url"}
	case s.resolver != nil:
		return s.resolver.Profile(ctx, url, keyID)
	}
	return parseProfile(s.document)
}
