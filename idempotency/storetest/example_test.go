package storetest_test

import (
	"testing"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
)

func ExampleRun() {
	var t *testing.T // your test's

	storetest.Run(t, idempotency.NewMemoryStore(idempotency.MemoryConfig{}))
}
