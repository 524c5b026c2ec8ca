package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/redisstore"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

// The scripts themselves run against real servers in internal/integration.
func TestRepliesAreReadStrictly(t *testing.T) {
	claim := func(reply string) (idempotency.Record, error) {
		return Must(redisstore.New(redisstore.Config{Client: redisstore.EvalFunc(func(context.Context, string, []string, []string) ([]string, error) {
			return strings.Fields(reply), nil
		})})).Claim(t.Context(), idempotency.Claim{})
	}
	for reply, want := range map[string]idempotency.Record{
		"ok":        {State: idempotency.Claimed},
		"tookover":  {State: idempotency.Claimed, TookOver: true},
		"running":   {State: idempotency.Running},
		"conflict":  {State: idempotency.Conflict},
		"done kept": {State: idempotency.Done, Response: []byte("kept")},
	} {
		Equal(t, reply, fmt.Sprint(Must(claim(reply))), fmt.Sprint(want))
	}
	for reply, want := range map[string]error{"lost": idempotency.ErrLeaseLost, "full": idempotency.ErrFull} {
		_, err := claim(reply)
		Equal(t, reply, errors.Is(err, want), true)
	}
	for reply, want := range map[string]string{"format 2": "a later release", "": "the Client", "done": "the Client", "ok ok": "the Client", "OK": "the Client"} {
		_, err := claim(reply)
		ErrorContains(t, err, want)
	}
}

func TestNewDoesNotWaitLongForASilentRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := func(ctx context.Context, _ string, _, _ []string) ([]string, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		began := time.Now()
		Must(redisstore.New(redisstore.Config{Client: redisstore.EvalFunc(silent)}))
		Equal(t, "the wait in fake time", time.Since(began), 2*time.Second)
	})
}

func TestClientIsRequired(t *testing.T) {
	_, err := redisstore.New(redisstore.Config{})
	ErrorContains(t, err, "Config.Client")
}
