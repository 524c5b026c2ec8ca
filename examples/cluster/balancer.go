package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/ucpsig/ucpsig/jwk"
)

var errNoReplica = errors.New("every replica has ended")

// runBalancer stands in for an orchestrator and its load balancer.
func runBalancer(ctx context.Context, s settings, n int) error {
	self := must(os.Executable())
	if err := ensureKey(s.keyFile); err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stopAll := context.WithCancelCause(ctx)
	defer stopAll(nil)
	var (
		replicas []*url.URL
		alive    atomic.Int64
	)
	alive.Store(int64(n))
	for range n {
		address, err := freeAddress()
		if err != nil {
			return err
		}
		replicas = append(replicas, &url.URL{Scheme: "http", Host: address})
		cmd := exec.CommandContext(ctx, self, //nolint:gosec // this same program
			"-replicas=0", "-listen="+address, "-origin="+s.origin, "-key="+s.keyFile,
			"-lease="+s.lease.String(), fmt.Sprint("-allow-loopback=", s.allowLoopback))
		cmd.Env = append(os.Environ(), "DATABASE_URL="+s.database) // a flag would show the password
		cmd.Stderr = os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		running.Go(func() {
			err := cmd.Run()
			if ctx.Err() == nil {
				log.Printf("the replica at %s ended: %v", address, err)
			}
			if alive.Add(-1) == 0 {
				stopAll(errNoReplica)
			}
		})
	}
	var turn atomic.Uint64
	log.Printf("%d replicas take POST %s/ucp/checkout-sessions", n, s.origin)
	err := serve(ctx, s.listen, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(replicas[turn.Add(1)%uint64(len(replicas))])
		r.Out.URL.RawQuery = r.In.URL.RawQuery // it is signed, and the proxy would clean it
	}})
	if errors.Is(context.Cause(ctx), errNoReplica) {
		return errNoReplica
	}
	return err
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func ensureKey(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	pem := must(must(jwk.Generate(jwk.ES256)).ExportPEM())
	return os.WriteFile(path, pem, 0o600)
}
