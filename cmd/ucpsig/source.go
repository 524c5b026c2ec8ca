package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/internal/jsonobj"
	"github.com/ucpsig/ucpsig/profile"
)

// A source is a [profile.Source] whose errors name the tool's flags. It either fetches
// profiles, or answers with one file for every URL.
type source struct {
	network  profile.Network
	resolver *profile.Resolver // made at the first fetch
	isFile   bool
	document []byte // that file's
	onlyURL  string // if set, any other URL is refused
}

func (s *source) Profile(ctx context.Context, url, keyID string) (*profile.Document, error) {
	if u, err := httpx.ParseURL(url); err == nil && u.Scheme == "http" && !s.network.AllowLoopback {
		const message = "the profile URL must start with https:// (for local development, pass --allow-loopback)"
		return nil, &profile.Error{Kind: profile.ErrInvalidURL, Message: message}
	}
	if s.onlyURL != "" && url != s.onlyURL {
		const message = "UCP-Agent names another profile than --profile-url"
		return nil, &profile.Error{Kind: profile.ErrNotTrusted, Message: message}
	}
	if s.isFile {
		return parseProfile(s.document)
	}
	if s.resolver == nil {
		resolver, err := profile.NewResolver(profile.ResolverConfig{Network: s.network})
		if err != nil {
			return nil, err
		}
		s.resolver = resolver
	}
	return s.resolver.Profile(ctx, url, keyID)
}

// parseProfile also says at which line the JSON is broken, which a verifier does not tell strangers.
func parseProfile(data []byte) (*profile.Document, error) {
	doc, err := profile.Parse(data)
	if err == nil || len(data) > httpx.ProfileLimit {
		return doc, err
	}
	if line := jsonobj.BrokenLine(decodeText(data)); line > 0 {
		message := fmt.Sprintf("the profile is not valid JSON, at line %d", line)
		return nil, &profile.Error{Kind: profile.ErrMalformed, Message: message}
	}
	return nil, err
}

// isFile tells a profile's file from a domain or a URL. A mistyped file name counts as
// a file too, so that it is not looked up as a domain.
func isFile(target string) bool {
	if strings.Contains(target, "://") {
		return false
	}
	if info, err := os.Stat(target); err == nil && !info.IsDir() {
		return true
	}
	hasFolder := strings.ContainsAny(strings.TrimSuffix(target, "/"), `/\`)
	extension := strings.ToLower(filepath.Ext(target))
	return target == "-" || hasFolder || extension == ".json" || extension == ".txt"
}

// profileURLOf completes a domain or an origin to the URL of its profile.
func profileURLOf(target string) string {
	if !strings.Contains(target, "://") {
		target = "https://" + target
	}
	trimmed := strings.TrimSuffix(target, "/")
	hasPath := strings.Count(trimmed, "/") != len("//")
	if hasPath {
		return target
	}
	return trimmed + profile.WellKnownPath
}
