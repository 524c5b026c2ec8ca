package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ucpsig/ucpsig/idempotency"
	"github.com/ucpsig/ucpsig/idempotency/redisstore"
	"github.com/ucpsig/ucpsig/idempotency/storetest"
	. "github.com/ucpsig/ucpsig/internal/fixture"
)

func TestRedisThatCanForgetIsRefused(t *testing.T) {
	for flags, want := range map[string]string{
		"--appendonly no":                                `give it "appendonly yes", or`,
		"--maxmemory-policy volatile-lru":                `give it "maxmemory-policy noeviction", or`,
		"--maxmemory-policy allkeys-lfu --appendonly no": `"maxmemory-policy noeviction" and "appendonly yes"`,
		"--user default on nopass ~* +@all -info":        "allow the command INFO",
	} {
		t.Run(flags, func(t *testing.T) {
			client := redisEval(redisClient(startRedis(t, strings.Fields(flags)...).url))
			_, err := redisstore.New(redisstore.Config{Client: client})
			ErrorContains(t, err, want)
			ErrorContains(t, err, "InsecureAllowLoss")

			store := Must(redisstore.New(redisstore.Config{Client: client, InsecureAllowLoss: true}))
			Equal(t, "a claim", Must(store.Claim(t.Context(), newClaim("k", time.Hour))).State, idempotency.Claimed)
		})
	}
}

func TestRedisThatIsAllowedToForgetKeepsTheContract(t *testing.T) {
	client := redisEval(redisClient(startRedis(t, "--appendonly", "no").url))
	storetest.Run(t, Must(redisstore.New(redisstore.Config{Client: client, InsecureAllowLoss: true})))
}

func TestRedisThatWasAwayAtTheStartIsCheckedBeforeAClaim(t *testing.T) {
	server := startRedis(t, "--appendonly", "no")
	server.stop()
	rdb := redisClient(server.url)
	store := redisStore(rdb)
	server.start()
	Eventually(t, "the client is back", func() bool { return rdb.Ping(t.Context()).Err() == nil })
	_, err := store.Claim(t.Context(), newClaim("k", time.Hour))
	ErrorContains(t, err, "appendonly yes")
	Equal(t, "keys", Must(rdb.DBSize(t.Context()).Result()), 0)

	NoError(t, rdb.ConfigSet(t.Context(), "appendonly", "yes").Err())
	Equal(t, "a claim once it is mended", Must(store.Claim(t.Context(), newClaim("k", time.Hour))).State, idempotency.Claimed)
}

func TestRedisThatStartsToEvictFinishesWhatIsRunning(t *testing.T) {
	rdb := redisClient(startRedis(t).url)
	store, running := redisStore(rdb), newClaim("running", time.Hour)
	Must(store.Claim(t.Context(), running))
	NoError(t, rdb.ConfigSet(t.Context(), "maxmemory-policy", "volatile-ttl").Err())
	_, err := store.Claim(t.Context(), newClaim("new", time.Hour))
	ErrorContains(t, err, "maxmemory-policy noeviction")
	NoError(t, store.Renew(t.Context(), running))
	NoError(t, store.Complete(t.Context(), running, []byte("answer")))
}

func TestEachServerOfARedisClusterIsChecked(t *testing.T) {
	addresses := startRedisCluster(t)
	store := redisStore(redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses}))
	evicting := redisClient("redis://" + addresses[1])
	NoError(t, evicting.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	refused := 0
	for i := range 30 {
		if _, err := store.Claim(t.Context(), newClaim(fmt.Sprint(i), time.Hour)); err != nil {
			ErrorContains(t, err, "maxmemory-policy noeviction")
			refused++
		}
	}
	Equal(t, "only some claims are refused", refused > 0 && refused < 30, true)
	Equal(t, "keys on the server that evicts", Must(evicting.DBSize(t.Context()).Result()), 0)
}
