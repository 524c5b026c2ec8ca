package redisstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/redisstore"
)

func Example() {
	eval := func(_ context.Context, _ string, keys, _ []string) ([]string, error) {
		// With go-redis: return rdb.Eval(ctx, script, keys, args).StringSlice()
		return nil, fmt.Errorf("this example has no Redis to hold %s", keys[0])
	}
	store, err := redisstore.New(redisstore.Config{Client: redisstore.EvalFunc(eval), Prefix: "shop:"})
	if err != nil {
		log.Fatal(err)
	}
	// Give store to idempotency.New, which makes calls like this one.
	_, err = store.Claim(context.Background(), idempotency.Claim{Key: "k"})
	fmt.Println(err)
	// Output: this example has no Redis to hold shop:k
}
