// Package chosen marks the lookup of a profile that the program itself named,
// such as the business that it is calling. No stranger chose that URL, so the
// resolver does not count it against strangers.
package chosen

import "context"

type key struct{}

// Mark marks lookups made with the returned context.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Is reports whether ctx is marked.
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
