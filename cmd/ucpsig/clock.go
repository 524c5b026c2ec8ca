package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// clockFlag declares --at, and returns the clock that it sets.
func clockFlag(flags *pflag.FlagSet, verb string) func() time.Time {
	now := time.Now
	usage := verb + " as if it were `TIME`, in Unix seconds or like 2026-12-25T12:00:00Z (default: the present)"
	flags.Func("at", usage, func(text string) error {
		at, err := parseTime(text)
		if err != nil {
			return err
		}
		now = func() time.Time { return at }
		return nil
	})
	return func() time.Time { return now() }
}

func parseTime(text string) (time.Time, error) {
	if seconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.Unix(seconds, 0), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at, nil
	}
	return time.Time{}, errors.New("give Unix seconds, or a time with its zone like 2026-12-25T12:00:00Z")
}

func formatTime(at time.Time) string { return at.UTC().Format(time.RFC3339) }
