package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/ucpsig/ucpsig/idempotency/sqlstore"
	"github.com/ucpsig/ucpsig/webhook/outbox"
)

var schemaCommand = command{
	name:    "schema",
	args:    "postgres|sqlite",
	minArgs: 1,
	maxArgs: 1,
	summary: "Print the SQL that creates the tables of sqlstore and outbox.",
	details: `The output is one migration for goose, Atlas or the database's own shell, and can run in one
transaction. Apply it once. It also upgrades the tables of an earlier release.
With the tables in place, sqlstore.New and outbox.New need no right to create or alter any.`,
	example: "ucpsig schema postgres > migrations/00002_ucpsig.sql",
	setup: func(c *cli, _ *pflag.FlagSet) func([]string) error {
		return func(args []string) error { return c.printSchema(args[0]) }
	},
}

var dialects = map[string]sqlstore.Dialect{"postgres": sqlstore.PostgreSQL, "sqlite": sqlstore.SQLite}

// goose needs "Up", and splits SQL at each line that ends in a semicolon, which would cut
// the outbox's function apart. It sends a marked block whole. To other tools these are comments.
const migration = `-- The tables of github.com/ucpsig/ucpsig, from "ucpsig schema %s".
-- +goose Up
-- +goose StatementBegin

-- Each idempotency key, with the response that a retry gets.
%s
%s
-- +goose StatementEnd
`

func (c *cli) printSchema(name string) error {
	dialect, ok := dialects[name]
	if !ok {
		return fmt.Errorf("the database must be postgres or sqlite, and not %q", name)
	}
	storeSQL, err := sqlstore.Schema(sqlstore.Config{Dialect: dialect})
	if err != nil {
		return err
	}
	outboxSQL, err := outbox.Schema(name)
	if err != nil {
		return err
	}
	return c.write(fmt.Appendf(nil, migration, name, storeSQL, outboxSQL))
}
