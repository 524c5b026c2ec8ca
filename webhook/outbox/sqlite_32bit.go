//go:build 386 || arm || mips || mipsle

package outbox

import (
	"database/sql"
	"errors"

	"github.com/riverqueue/river/riverdriver"
)

func newSQLiteDriver(*sql.DB) (riverdriver.Driver[*sql.Tx], error) {
	return nil, errors.New("the outbox cannot use SQLite on a 32-bit system, " +
		"because River's SQLite driver does not compile there; use PostgreSQL or a 64-bit build")
}
