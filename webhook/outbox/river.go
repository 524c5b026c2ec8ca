package outbox

import (
	"context"
	"database/sql"
	"log/slog"

	"github.com/riverqueue/river/riverdriver"
)

// A bell tells River that a queue has a job to fetch. It takes the place of the
// database's notifications, which database/sql cannot receive, so that one query can
// poll for all queues.
type bell chan string

func (b bell) ring(queue string) {
	select {
	case b <- queue:
	default: // the job stays due, so the next pass rings again
	}
}

func (b bell) WaitForNotification(ctx context.Context) (*riverdriver.Notification, error) {
	select {
	case queue := <-b:
		return &riverdriver.Notification{Topic: "river_insert", Payload: `{"queue":"` + queue + `"}`}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (bell) Close(context.Context) error            { return nil }
func (bell) Connect(context.Context) error          { return nil }
func (bell) Listen(context.Context, string) error   { return nil }
func (bell) Ping(context.Context) error             { return nil }
func (bell) Schema() string                         { return "" }
func (bell) SetAfterConnectExec(string)             {}
func (bell) Unlisten(context.Context, string) error { return nil }

// A belledDriver is a River driver that listens to a bell.
type belledDriver struct {
	riverdriver.Driver[*sql.Tx]
	bell bell
}

func (belledDriver) SupportsListener() bool { return true }

func (d belledDriver) GetListener(*riverdriver.GetListenenerParams) riverdriver.Listener {
	return d.bell
}

// warnings drops River's routine records, such as each queue's counts every five seconds.
type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}
