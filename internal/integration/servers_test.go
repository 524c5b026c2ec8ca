// Package integration tests the library against real servers and other people's
// implementations, all on loopback. It is a module of its own, to keep their
// dependencies out of the library's.
package integration

import (
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// missing skips the test, but fails it in CI, where a skip would hide a fault.
func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing", what)
	}
	t.Skipf("%s is missing", what)
}

// program finds a program on PATH, or where Debian's package puts it.
func program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range append(Must(filepath.Glob("/usr/lib/postgresql/*/bin/"+name)), name, "/usr/sbin/"+name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	missing(t, "the program "+name)
	return ""
}

func port(address string) string {
	_, p, _ := net.SplitHostPort(address)
	return p
}

// A server can be stopped and started again, with its address and its data.
type server struct {
	t       testing.TB
	url     string
	command func() *exec.Cmd
	signal  os.Signal
	ready   func() bool
	stop    func()      // set by start
	process *os.Process // set by start
}

func (s *server) start() *server {
	s.t.Helper()
	cmd := s.command()
	s.stop = StartUntil(s.t, cmd, s.signal)
	s.process = cmd.Process
	Eventually(s.t, cmd.Path+" is ready", s.ready)
	return s
}

// unprivileged returns a new folder, and commands that run in it as someone other than
// root, whom PostgreSQL and PgBouncer refuse.
func unprivileged(t testing.TB) (dir string, command func(name string, args ...string) *exec.Cmd) {
	dir = Must(os.MkdirTemp("", "ucpsig-postgres")) // another user must reach it
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	attrs := new(syscall.SysProcAttr)
	if os.Geteuid() == 0 {
		nobody := Must(user.Lookup("nobody"))
		uid, gid := Must(strconv.ParseUint(nobody.Uid, 10, 32)), Must(strconv.ParseUint(nobody.Gid, 10, 32))
		attrs.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		NoError(t, os.Chown(dir, int(attrs.Credential.Uid), int(attrs.Credential.Gid)))
	}
	return dir, func(name string, args ...string) *exec.Cmd {
		cmd := Command(dir, nil, name, args...)
		cmd.SysProcAttr = attrs
		return cmd
	}
}

func startPostgres(t testing.TB) *server {
	initdb, postgres, address := program(t, "initdb"), program(t, "postgres"), FreeAddress()
	dir, command := unprivileged(t)
	Run(t, command(initdb, "-D", dir, "--auth=trust", "--username=test", "--no-sync", "--locale=C", "--encoding=UTF8"))
	url := "postgres://test@" + address + "/postgres?sslmode=disable"
	db := openDB(t, "pgx", url)
	return (&server{
		t: t, url: url, signal: syscall.SIGQUIT, // no checkpoint, so the next start recovers as from a crash
		command: func() *exec.Cmd {
			return command(postgres, "-D", dir, "-h", "127.0.0.1", "-p", port(address), "-k", "")
		},
		ready: func() bool { _, err := db.Exec("SELECT 1"); return err == nil },
	}).start()
}

// behindPgBouncer returns a URL that reaches postgres through two connections, pooled by transaction.
func behindPgBouncer(t testing.TB, postgres *server) string {
	path, address, behind := program(t, "pgbouncer"), FreeAddress(), Must(url.Parse(postgres.url))
	dir, command := unprivileged(t)
	NoError(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%s user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
`, behind.Port(), port(address)), 0o644))
	Start(t, command(path, "pgbouncer.ini"))
	Listening(t, address)
	behind.Host = address
	return behind.String()
}

// defaultPool opens a database as most programs do, with no limit on connections.
func defaultPool(t testing.TB, driver, url string) *sql.DB {
	db := Must(sql.Open(driver, url))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func openDB(t testing.TB, driver, url string) *sql.DB {
	db := defaultPool(t, driver, url)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db
}

func startRedis(t testing.TB, flags ...string) *server {
	path, address, dir := program(t, "redis-server"), FreeAddress(), t.TempDir()
	flags = append([]string{"--bind", "127.0.0.1", "--port", port(address), "--save", "", "--appendonly", "yes", "--appendfsync", "always"}, flags...)
	return (&server{
		t: t, url: "redis://" + address, signal: os.Kill,
		command: func() *exec.Cmd { return Command(dir, nil, path, flags...) },
		ready:   func() bool { return redisCLI(t, "-u", "redis://"+address, "ping") == "PONG" },
	}).start()
}

func redisCLI(t testing.TB, args ...string) string {
	out, _ := Command("", nil, program(t, "redis-cli"), args...).CombinedOutput() // callers look at the text
	return strings.TrimSpace(string(out))
}

// startRedisCluster returns the addresses of three primaries.
func startRedisCluster(t testing.TB) []string {
	var addresses []string
	for range 3 {
		node := startRedis(t, "--cluster-enabled", "yes", "--cluster-port", port(FreeAddress()))
		addresses = append(addresses, strings.TrimPrefix(node.url, "redis://"))
	}
	Contains(t, redisCLI(t, append(append([]string{"--cluster", "create"}, addresses...), "--cluster-yes")...), "All 16384 slots covered")
	for _, address := range addresses {
		Eventually(t, "the cluster is up", func() bool {
			return strings.Contains(redisCLI(t, "-u", "redis://"+address, "cluster", "info"), "cluster_state:ok")
		})
	}
	return addresses
}
