package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/cmd/ucpsig/internal/capture"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
)

var signCommand = command{
	name:    "sign",
	args:    "MESSAGE",
	minArgs: 1,
	maxArgs: 1,
	summary: "Sign a saved HTTP request or response, and print it.",
	details: `MESSAGE may have any form that "ucpsig verify --help" lists. Of several messages, the only request
is taken. To a file or a pipe, the signed message is written exactly.`,
	example: "ucpsig sign --key agent.pem --profile-url https://agent.example/.well-known/ucp " +
		"request.http > signed.http",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		signing := c.signerFlags(flags)
		picker := c.messageFlags(flags)
		return func(args []string) error { return c.sign(args[0], signing, picker) }
	},
}

func (c *cli) sign(path string, signing *signing, picker *picker) error {
	signer, err := signing.fromFile()
	if err != nil {
		return err
	}
	data, err := c.readBytes(path)
	if err != nil {
		return err
	}
	all, err := findMessages(path, data)
	if err != nil {
		return err
	}
	m, err := picker.pick(path, all, isRequest)
	if err != nil {
		return err
	}
	if m.Lost != "" {
		return lostBody(m)
	}
	if len(m.Trailer) > 0 {
		return errors.New("the message has trailers, which the signed copy would lose; make them headers")
	}
	if isRequest(m) {
		err = signRequest(signer, m)
	} else {
		err = signResponse(signer, m)
	}
	if err != nil {
		return err
	}
	if err := c.writeMessage(formatHead(m)); err != nil {
		return err
	}
	return c.writeMessage(m.Body)
}

// signing holds the flags that say who signs.
type signing struct {
	*cli
	keyFile    string
	keyID      string
	profileURL string
	webBotAuth bool
	clock      func() time.Time
}

func (c *cli) signerFlags(flags *pflag.FlagSet) *signing {
	s := &signing{cli: c}
	flags.StringVar(&s.keyFile, "key", "", "the private key's `FILE`")
	flags.StringVar(&s.profileURL, "profile-url", "", "the `URL` at which the key is published")
	flags.StringVar(&s.keyID, "kid", "",
		"the ID that the key is published under (default: the JWK's, or its thumbprint); "+
			"in a key set, it picks the key")
	flags.BoolVar(&s.webBotAuth, "web-bot-auth", false, "make a request's signature valid for Web Bot Auth too")
	s.clock = clockFlag(flags, "sign")
	return s
}

// fromFile returns a signer with the key and profile that the flags name.
func (s *signing) fromFile() (*signature.Signer, error) {
	if s.keyFile == "" || s.profileURL == "" {
		return nil, errors.New("--key and --profile-url are required")
	}
	if _, err := profile.NormalizeURL(s.profileURL); err != nil {
		return nil, fmt.Errorf("--profile-url: %w", err)
	}
	key, err := s.readPrivateKey(s.keyFile, s.keyID)
	if err != nil {
		return nil, err
	}
	return s.newSigner(key, s.profileURL)
}

func (s *signing) newSigner(key *jwk.PrivateKey, profileURL string) (*signature.Signer, error) {
	thumbprint := key.Public().Thumbprint()
	if s.webBotAuth && key.ID() != thumbprint {
		return nil, fmt.Errorf("with --web-bot-auth the key's ID must be its thumbprint; "+
			"publish it under that, and give --kid=%s", thumbprint)
	}
	cfg := signature.SignerConfig{Key: key, Profile: profileURL, Now: s.clock}
	if s.webBotAuth {
		cfg.WebBotAuthForm = signature.FormUCP
	}
	return signature.NewSigner(cfg)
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
