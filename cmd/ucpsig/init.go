package main

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/jwk"
	"github.com/ucpsig/ucpsig/profile"
)

var initCommand = command{
	name:    "init",
	args:    "merchant|platform [ORIGIN]",
	minArgs: 1,
	maxArgs: 2,
	summary: "Write a new key and a valid profile, and the Go that uses them.",
	details: "ORIGIN is where the profile will be served. With --program, its default is on localhost.\n" +
		"Nothing is overwritten. The key and the program's database are added to .gitignore.",
	example: "ucpsig init merchant --program http://localhost:8080",
	setup: func(c *cli, flags *pflag.FlagSet) func([]string) error {
		dir := flags.String("dir", ".", "write the files in this `FOLDER`")
		program := flags.Bool("program", false, "write a whole shop or agent on SQLite, instead of printing a few lines")
		return func(args []string) error {
			role, err := parseRole(args[0])
			if err != nil {
				return err
			}
			origin := ""
			if len(args) > 1 {
				origin = args[1]
			}
			s, err := newStarter(role, origin, *program)
			if err != nil {
				return err
			}
			return c.writeStarter(s, *dir)
		}
	},
}

var roleNames = map[profile.Role]string{profile.Business: "merchant", profile.Platform: "platform"}

func parseRole(name string) (profile.Role, error) {
	switch strings.ToLower(name) {
	case "merchant", "business":
		return profile.Business, nil
	case "platform", "agent":
		return profile.Platform, nil
	}
	return 0, fmt.Errorf("the role must be merchant or platform, and not %q", name)
}

//go:embed starter/*.tmpl starter/agent/*.go starter/shop/main.go starter/shop/shop.go starter/shop/documents.go
var starterFiles embed.FS

// programs lists each role's source, in the folder starter.
var programs = map[string][]newFile{
	"merchant": {
		{name: "shop/main.go", about: "the settings and the start of a shop"},
		{name: "shop/shop.go", about: "its operations"},
		{name: "shop/documents.go", about: "its catalog, checkouts and orders"},
	},
	"platform": {
		{name: "agent/main.go", about: "the settings and the start of an agent"},
		{name: "agent/purchase.go", about: "its purchase"},
		{name: "agent/events.go", about: "its webhook"},
	},
}

// A starter is what init writes for one role. The templates read its exported fields.
type starter struct {
	name    string
	program bool

	Origin      string // it holds no character that JSON escapes
	ProfileURL  string
	KeyFile     string
	ProfileFile string
	Listen      string // the address for the program's server
	Local       bool   // whether Origin is on this machine
	BehindProxy bool   // whether Origin is https, which the program does not speak
}

func newStarter(role profile.Role, origin string, program bool) (starter, error) {
	example := "https://shop.example"
	port := "8080"
	if role == profile.Platform {
		example = "https://agent.example"
		port = "8081"
	}
	if program {
		example = "http://localhost:" + port
	}
	origin = strings.TrimSuffix(cmp.Or(origin, example), profile.WellKnownPath)
	if !strings.Contains(origin, "://") {
		origin = defaultScheme(origin, program) + origin
	}
	origin, err := parseOrigin("the origin", origin)
	if err != nil {
		return starter{}, err
	}
	u, _ := httpx.ParseURL(origin) // parseOrigin has checked it
	s := starter{
		name:        roleNames[role],
		program:     program,
		Origin:      origin,
		ProfileURL:  origin + profile.WellKnownPath,
		KeyFile:     roleNames[role] + ".pem",
		ProfileFile: roleNames[role] + ".json",
		Listen:      ":" + port,
		Local:       httpx.IsLoopback(u.Hostname()),
		BehindProxy: u.Scheme == "https",
	}
	if s.BehindProxy {
		return s, nil
	}
	host := u.Hostname()
	if strings.HasSuffix(host, ".localhost") { // not every system resolves these
		host = "localhost"
	}
	s.Listen = net.JoinHostPort(host, cmp.Or(u.Port(), "80"))
	return s, nil
}

// defaultScheme is https, except for a program on this machine, which serves plain http.
func defaultScheme(host string, program bool) string {
	_, err := httpx.ParseURL("http://" + host) // it takes http only for a loopback host
	if program && err == nil {
		return "http://"
	}
	return "https://"
}

// render fills in the role's template whose name ends in suffix.
func (s starter) render(suffix string) ([]byte, error) {
	templates, err := template.ParseFS(starterFiles, "starter/*.tmpl")
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = templates.ExecuteTemplate(&text, s.name+suffix, s)
	return text.Bytes(), err
}

// A newFile is one of the files that init writes.
type newFile struct {
	name    string
	about   string
	content []byte
	mode    os.FileMode
}

func (s starter) files() ([]newFile, error) {
	key, err := jwk.Generate(jwk.ES256)
	if err != nil {
		return nil, err
	}
	secret, err := key.ExportPEM()
	if err != nil {
		return nil, err
	}
	document, err := s.profile(key.Public())
	if err != nil {
		return nil, err
	}
	files := []newFile{
		{name: s.KeyFile, about: "a private key", content: secret, mode: 0o600},
		{
			name:    s.ProfileFile,
			about:   "a profile with its public key, to be served at " + s.ProfileURL,
			content: document,
			mode:    0o644,
		},
	}
	if !s.program {
		return files, nil
	}
	for _, file := range programs[s.name] {
		source, err := starterFiles.ReadFile("starter/" + file.name)
		if err != nil {
			return nil, err
		}
		files = append(files, newFile{name: path.Base(file.name), about: file.about, content: s.configure(source), mode: 0o644})
	}
	return files, nil
}

// configure changes the constants that depend on the origin, and makes the package a command.
func (s starter) configure(source []byte) []byte {
	settings := map[string]string{
		"origin":          strconv.Quote(s.Origin),
		"listen":          strconv.Quote(s.Listen),
		"allowLoopback":   strconv.FormatBool(s.Local),
		"pretendToCharge": strconv.FormatBool(s.Local),
	}
	var configured []byte
	for line := range strings.Lines(string(source)) {
		name, _, _ := strings.Cut(strings.TrimSpace(line), " = ")
		if value, isSetting := settings[name]; isSetting {
			line = "\t" + name + " = " + value + "\n"
		}
		if strings.HasPrefix(line, "package ") {
			line = "package main\n"
		}
		configured = append(configured, line...)
	}
	return configured
}

func (s starter) profile(key jwk.PublicKey) ([]byte, error) {
	keyless, err := s.render(".json")
	if err != nil {
		return nil, err
	}
	published, err := profile.NewHandler(profile.HandlerConfig{Document: keyless, Keys: []jwk.PublicKey{key}})
	if err != nil {
		return nil, err
	}
	var document bytes.Buffer
	err = json.Indent(&document, append(published.Document().Raw(), '\n'), "", "  ")
	return document.Bytes(), err
}

// createAll writes every file or none.
func createAll(dir string, files []newFile) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for i, file := range files {
		err := createFile(filepath.Join(dir, file.name), file.content, file.mode)
		if err == nil {
			continue
		}
		for _, written := range files[:i] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, written.name)))
		}
		return err
	}
	return nil
}

// ignore adds the patterns that a .gitignore file lacks to its end.
func ignore(name string, patterns ...string) error {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644) //nolint:gosec // it holds no secret
	if err != nil {
		return err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	lines := strings.Split(strings.ReplaceAll(string(text), "\r", ""), "\n")
	var added string
	for _, pattern := range patterns {
		if !slices.Contains(lines, pattern) {
			added += pattern + "\n"
		}
	}
	if added != "" && lines[len(lines)-1] != "" { // the last line has no end
		added = "\n" + added
	}
	_, err = file.WriteString(added)
	return errors.Join(err, file.Close())
}

func (c *cli) writeStarter(s starter, dir string) error {
	files, err := s.files()
	if err != nil {
		return err
	}
	advice, err := s.advice(dir)
	if err != nil {
		return err
	}
	if err := createAll(dir, files); err != nil {
		return err
	}
	gitignore := filepath.Join(dir, ".gitignore")
	if err := ignore(gitignore, "/"+s.KeyFile, "/"+s.name+".db*"); err != nil {
		return fmt.Errorf("the files were written, but keep %s out of git yourself: %w", s.KeyFile, err)
	}
	var out []byte
	for _, file := range files {
		out = fmt.Appendf(out, "Wrote %s, %s.\n", printable(filepath.Join(dir, file.name)), file.about)
	}
	out = fmt.Appendf(out, "%s keeps the key and any database out of git.\n", printable(gitignore))
	return c.write(fmt.Appendf(out, "\n%s", advice))
}

// advice says how to start the program, or else gives the lines for a program of the user's own.
func (s starter) advice(dir string) ([]byte, error) {
	if s.program {
		return s.render(" next")
	}
	s.KeyFile = filepath.Join(dir, s.KeyFile)
	s.ProfileFile = filepath.Join(dir, s.ProfileFile)
	lines, err := s.render(" lines")
	return fmt.Appendf(nil, "These lines use them, with the packages of github.com/ucpsig/ucpsig:\n\n%s", lines), err
}
