package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/signature"
)

var signCommand = command{
	name: "sign", args: "MESSAGE", minArgs: 1, maxArgs: 1,
	summary: "Sign a saved HTTP request or response, and print it.",
	example: "ucpsig sign --key agent.pem --profile-url https://agent.example/.well-known/ucp request.http > signed.http",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		newSigner := c.signerFlags(flags)
		return func(args []string) error {
			signer, err := newSigner()
			if err != nil {
				return err
			}
			m, err := c.readMessage(args[0])
			if err != nil {
				return err
			}
			if len(m.trailer) > 0 {
				return errors.New("the message has trailers, which the signed copy would lose; make them headers")
			}
			if m.status != 0 {
				err = signResponse(signer, m)
			} else {
				err = signRequest(signer, m)
			}
			if err != nil {
				return err
			}
			return c.writeMessage(m.bytes())
		}
	},
}

func (c *cli) signerFlags(flags *pflag.FlagSet) func() (*signature.Signer, error) {
	var cfg signature.SignerConfig
	path := flags.String("key", "", "the private key's `FILE` (required)")
	flags.StringVar(&cfg.Profile, "profile-url", "", "the `URL` at which the key is published (required)")
	kid := flags.String("kid", "", "the ID that the key is published under (default: the JWK's, or its thumbprint)")
	flags.BoolVar(&cfg.WebBotAuth, "web-bot-auth", false, "make a request's signature valid for Web Bot Auth too")
	clock := clockFlag(flags, "sign")
	return func() (*signature.Signer, error) {
		if *path == "" || cfg.Profile == "" {
			return nil, errors.New("--key and --profile-url are required")
		}
		data, err := c.readBytes(*path)
		if err != nil {
			return nil, err
		}
		if cfg.Key, err = jwk.ParsePrivate(data); err == nil && *kid != "" {
			cfg.Key, err = cfg.Key.WithID(*kid)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", *path, err)
		}
		cfg.Now = clock
		signer, err := signature.NewSigner(cfg)
		return signer, inFlagTerms(err)
	}
}

func clockFlag(flags *pflag.FlagSet, verb string) func() time.Time {
	at := flags.Int64("at", 0, verb+" as if the time were `UNIX` seconds")
	return func() time.Time {
		if flags.Changed("at") {
			return time.Unix(*at, 0)
		}
		return time.Now()
	}
}

var flagTerms = strings.NewReplacer(
	"SignerConfig.Profile", "--profile-url", "VerifierConfig.Origins[0]", "--origin",
	"VerifierConfig.StrippedPrefix", "--stripped-prefix", "StrippedPrefix", "--stripped-prefix",
	"the verifier sets Network.AllowLoopback", "pass --allow-loopback", "Network.AllowLoopback", "--allow-loopback",
	"see profile.Network", "see --allow-loopback and --allow-prefix",
)

// inFlagTerms names the flags where the library's error names its options.
func inFlagTerms(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(flagTerms.Replace(err.Error()))
}

func signRequest(signer *signature.Signer, m *saved) error {
	r, err := m.request()
	if err != nil {
		return err
	}
	if r.Host == "" {
		return errors.New("the request has no Host header")
	}
	if r.URL.Scheme == "" {
		r.URL.Scheme = "https"
	}
	r.URL.Host = "" // so that the target is signed as it is written
	if err := signer.SignRequest(r); err != nil {
		return err
	}
	m.header = r.Header
	m.header.Set("Host", r.Host)
	return nil
}

func signResponse(signer *signature.Signer, m *saved) error {
	responses, err := signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: signer})
	if err != nil {
		return err
	}
	return responses.SignResponse(&http.Request{Method: http.MethodGet}, m.status, m.header, m.body)
}
