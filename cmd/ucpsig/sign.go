package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/capture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

var signCommand = command{
	name: "sign", args: "MESSAGE", minArgs: 1, maxArgs: 1,
	summary: "Sign a saved HTTP request or response, and print it.",
	example: "ucpsig sign --key agent.pem --profile-url https://agent.example/.well-known/ucp request.http > signed.http",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		newSigner := c.signerFlags(flags)
		p := c.messageFlags(flags)
		return func(args []string) error {
			signer, err := newSigner()
			if err != nil {
				return err
			}
			data, err := c.readBytes(args[0])
			if err != nil {
				return err
			}
			m, err := p.pick(args[0], data, isRequest)
			switch {
			case err != nil:
			case m.Lost != "":
				err = lostBody(m)
			case len(m.Trailer) > 0:
				err = errors.New("the message has trailers, which the signed copy would lose; make them headers")
			case isRequest(m):
				err = signRequest(signer, m)
			default:
				err = signResponse(signer, m)
			}
			if err != nil {
				return err
			}
			return c.writeMessage(wire(m))
		}
	},
}

func (c *cli) signerFlags(flags *pflag.FlagSet) func() (*signature.Signer, error) {
	var cfg signature.SignerConfig
	path := flags.String("key", "", "the private key's `FILE` (required)")
	flags.StringVar(&cfg.Profile, "profile-url", "", "the `URL` at which the key is published (required)")
	kid := flags.String("kid", "", "the ID that the key is published under (default: the JWK's, or its thumbprint); in a key set, it picks the key")
	flags.BoolVar(&cfg.WebBotAuth, "web-bot-auth", false, "make a request's signature valid for Web Bot Auth too")
	clock := clockFlag(flags, "sign")
	return func() (*signature.Signer, error) {
		if *path == "" || cfg.Profile == "" {
			return nil, errors.New("--key and --profile-url are required")
		}
		if _, err := profile.NormalizeURL(cfg.Profile); err != nil {
			return nil, fmt.Errorf("--profile-url: %w", err)
		}
		var err error
		if cfg.Key, err = c.readPrivateKey(*path, *kid); err != nil {
			return nil, err
		}
		if thumbprint := cfg.Key.Public().Thumbprint(); cfg.WebBotAuth && cfg.Key.ID() != thumbprint {
			return nil, fmt.Errorf("with --web-bot-auth the key's ID must be its thumbprint; publish it under that, and give --kid=%s", thumbprint)
		}
		cfg.Now = clock
		return signature.NewSigner(cfg)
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

func signRequest(signer *signature.Signer, m *capture.Message) error {
	r, err := asRequest(m)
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
	m.Header = r.Header
	m.Header.Set("Host", r.Host)
	return nil
}

func signResponse(signer *signature.Signer, m *capture.Message) error {
	responses, err := signature.NewResponseSigner(signature.ResponseSignerConfig{Signer: signer})
	if err != nil {
		return err
	}
	return responses.SignResponse(&http.Request{Method: http.MethodGet}, m.Status, m.Header, m.Body)
}
