// Package redisstore keeps idempotency keys in Redis 5 or later, or Valkey. It
// imports no client: wrap yours in an [EvalFunc] and pass it to [New].
//
// A key that Redis forgets lets its request run again. So the store refuses a Redis
// that lacks "maxmemory-policy noeviction" or "appendonly yes", unless you set
// Config.InsecureAllowLoss. Set "appendfsync always" too, which the store cannot see.
//
// Each script touches one key, so Redis Cluster works too. A Redis that has reached
// maxmemory refuses new claims with [idempotency.ErrFull], but still lets running
// requests finish.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ucpsig/ucpsig/idempotency"
)

// An EvalFunc runs a Lua script with EVAL, on the primary that holds keys. Every
// script here returns an array of strings. For go-redis:
//
//	redisstore.EvalFunc(func(ctx context.Context, script string, keys, args []string) ([]string, error) {
//		return rdb.Eval(ctx, script, keys, args).StringSlice()
//	})
type EvalFunc func(ctx context.Context, script string, keys, args []string) ([]string, error)

// Config configures a [Store].
type Config struct {
	// Client reaches Redis. It is required.
	Client EvalFunc

	// Prefix starts the name of every key in Redis. The default is "ucpsig:idempotency:".
	Prefix string

	// InsecureAllowLoss accepts a Redis that evicts keys, has no append-only file, or
	// does not allow the command INFO, which tells those two. Once such a Redis has
	// forgotten a key, a retry of its request runs again and may charge again.
	InsecureAllowLoss bool
}

// A Store is an [idempotency.Store] that keeps one hash for each key. Redis deletes
// the hash when the key's retention has passed.
type Store struct {
	cfg         Config
	claimScript string
}

// startTimeout is how long New waits for Redis.
const startTimeout = 2 * time.Second

// New returns a Store, or an error that names the setting by which Redis could forget keys.
// It waits up to two seconds for Redis, and one that cannot be reached is no error. Every
// claim checks again, since a cluster has several servers and a server's settings can change.
func New(cfg Config) (*Store, error) {
	if cfg.Client == nil {
		return nil, errors.New("Config.Client is required; wrap your client in a redisstore.EvalFunc")
	}
	cfg.Prefix = cmp.Or(cfg.Prefix, "ucpsig:idempotency:")
	if cfg.InsecureAllowLoss {
		return &Store{cfg: cfg, claimScript: claimScript}, nil
	}
	s := &Store{cfg: cfg, claimScript: refuseLoss + claimScript}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	_, err := s.eval(ctx, refuseLoss+`return {'ok'}`, idempotency.Claim{}, "")
	if errors.Is(err, errCanForget) {
		return nil, err
	}
	return s, nil
}

var errCanForget = errors.New("this Redis can forget keys, and their requests would then run again")

// refuseLoss ends a script on a Redis that can forget keys, with a reply that says what to mend.
// It reads INFO because a managed Redis often forbids CONFIG.
const refuseLoss = `
local memory, persistence = redis.pcall('INFO', 'memory'), redis.pcall('INFO', 'persistence')
if type(memory) ~= 'string' or type(persistence) ~= 'string' then
  return {'forgets', 'allow the command INFO, which tells maxmemory-policy and appendonly'}
end
local settings = {}
if not string.find(memory, 'maxmemory_policy:noeviction', 1, true) then
  table.insert(settings, '"maxmemory-policy noeviction"')
end
if not string.find(persistence, 'aof_enabled:1', 1, true) then
  table.insert(settings, '"appendonly yes"')
end
if #settings > 0 then return {'forgets', 'give it ' .. table.concat(settings, ' and ')} end
`

// Times are Unix milliseconds on Redis's clock. Clients may send a script again
// after a lost reply, so each is safe to repeat.
//
// A Redis at maxmemory refuses a script's first write if that can take memory, but
// never stops a script that has written. So hold starts with PEXPIRE, which takes
// none, and a running request can finish. take starts with HSET, and is refused.
const (
	prelude = `
local key, token, lease, retention, value = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local format, fingerprint, holder, lapses, done, tookover =
  unpack(redis.call('HMGET', key, 'format', 'fingerprint', 'token', 'lapses', 'done', 'tookover'))
if format and format ~= '1' then return {'format', format} end
local function hold(...)
  redis.call('PEXPIRE', key, retention)
  redis.call('HSET', key, ...)
end
`
	clock = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local ends = string.format('%.0f', now + lease)
`
	claimScript = prelude + clock + `
local function take(state, ...)
  local reply = redis.pcall('HSET', key, 'token', token, 'lapses', ends, ...)
  if type(reply) == 'table' then return string.find(reply.err, 'OOM ') and {'full'} or reply end
  redis.call('PEXPIRE', key, retention)
  return {state}
end
if not format then return take('ok', 'format', '1', 'fingerprint', value) end
if fingerprint ~= value then return {'conflict'} end
if done then return {'done', redis.call('HGET', key, 'response')} end
if holder == token then
  hold('lapses', ends)
  return {tookover and 'tookover' or 'ok'}
end
if now < tonumber(lapses) then return {'running'} end
return take('tookover', 'tookover', '1')`
	renewScript = prelude + clock + `
if holder ~= token or done then return {'lost'} end
hold('lapses', ends)
return {'ok'}`
	completeScript = prelude + `
if holder ~= token then return {'lost'} end
if not done then hold('done', '1', 'response', value) end
return {'ok'}`
	releaseScript = prelude + `
if holder ~= token or done then return {'lost'} end
redis.call('DEL', key)
return {'ok'}`
)

// Claim implements [idempotency.Store].
func (s *Store) Claim(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	return s.eval(ctx, s.claimScript, c, c.Fingerprint)
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, c idempotency.Claim) error {
	_, err := s.eval(ctx, renewScript, c, "")
	return err
}

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	_, err := s.eval(ctx, completeScript, c, string(response))
	return err
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, c idempotency.Claim) error {
	_, err := s.eval(ctx, releaseScript, c, "")
	return err
}

func (s *Store) eval(ctx context.Context, script string, c idempotency.Claim, value string) (idempotency.Record, error) {
	lease := strconv.FormatInt(c.Lease.Milliseconds(), 10)
	retention := strconv.FormatInt(c.Retention.Milliseconds(), 10)
	keys := []string{s.cfg.Prefix + c.Key}
	reply, err := s.cfg.Client(ctx, script, keys, []string{c.Token, lease, retention, value})
	if err != nil {
		return idempotency.Record{}, err
	}
	return parseReply(reply)
}

// parseReply reads a script's reply, which is a word and for some of the words a value.
func parseReply(reply []string) (idempotency.Record, error) {
	if len(reply) == 1 {
		switch reply[0] {
		case "ok":
			return idempotency.Record{State: idempotency.Claimed}, nil
		case "tookover":
			return idempotency.Record{State: idempotency.Claimed, TookOver: true}, nil
		case "running":
			return idempotency.Record{State: idempotency.Running}, nil
		case "conflict":
			return idempotency.Record{State: idempotency.Conflict}, nil
		case "lost":
			return idempotency.Record{}, idempotency.ErrLeaseLost
		case "full":
			return idempotency.Record{}, fmt.Errorf("%w: Redis has reached its maxmemory; "+
				"raise it or add shards, but keep maxmemory-policy noeviction", idempotency.ErrFull)
		}
	}
	if len(reply) == 2 {
		switch reply[0] {
		case "done":
			return idempotency.Record{State: idempotency.Done, Response: []byte(reply[1])}, nil
		case "forgets":
			return idempotency.Record{}, fmt.Errorf("%w; %s, or set redisstore.Config.InsecureAllowLoss", errCanForget, reply[1])
		case "format":
			return idempotency.Record{}, fmt.Errorf("the record has format %.16q, which a later release wrote", reply[1])
		}
	}
	return idempotency.Record{}, errors.New("the Client did not return the script's reply as a list of strings")
}
