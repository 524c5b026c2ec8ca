package webhook

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ucpsig/ucpsig/internal/httpx"
	"github.com/ucpsig/ucpsig/signature"
)

const (
	headerID   = "Webhook-Id"
	headerTime = "Webhook-Timestamp"
)

// checkEventHeaders requires Webhook-Id and Webhook-Timestamp where the config or the signer's
// release does.
func (rc *Receiver) checkEventHeaders(r *http.Request, id signature.Identity, e Event) *signature.Error {
	const timeForms = "Webhook-Timestamp must be in Unix seconds or RFC 3339"
	areRequired := rc.cfg.RequireEventHeaders || requiresEventHeaders(id.Document.Version())
	if !areRequired {
		isTimeUnreadable := id.Covers(headerTime) && e.Time.IsZero()
		if isTimeUnreadable && rc.cfg.Logger != nil {
			rc.cfg.Logger.WarnContext(r.Context(), "ucpsig: an event has no time, because "+timeForms,
				"profile", httpx.WithoutQuery(id.Profile))
		}
		return nil
	}
	var uncovered []string
	for _, name := range []string{headerID, headerTime} {
		if !id.Covers(name) {
			uncovered = append(uncovered, strings.ToLower(name))
		}
	}
	if uncovered != nil {
		message := "the signature must also cover " + strings.Join(uncovered, ", ")
		if !rc.cfg.RequireEventHeaders {
			message = "in the signer's UCP release, " + message
		}
		refusal := signature.NewError(signature.CodeSignatureInvalid, message, nil)
		refusal.Uncovered = uncovered
		return refusal
	}
	if e.Time.IsZero() || coveredHeader(id, r, headerID) == "" {
		return signature.NewError(signature.CodeInvalidRequest, "Webhook-Id must not be empty, and "+timeForms, nil)
	}
	return nil
}

// requiresEventHeaders reports whether senders on a UCP version must sign both event headers.
// The rule entered UCP's draft on 2026-10-16.
func requiresEventHeaders(version string) bool {
	if version == "draft" {
		return true
	}
	_, err := time.Parse(time.DateOnly, version)
	return err == nil && version >= "2026-10-16"
}

// parseTime reads Unix seconds or RFC 3339, and returns the zero time for anything else.
func parseTime(text string) time.Time {
	// 36 bits reach past the year 4000, and keep out milliseconds.
	if seconds, err := strconv.ParseUint(text, 10, 36); err == nil {
		return time.Unix(int64(seconds), 0).UTC()
	}
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text)) // the RFC allows "t" and "z"
	if err != nil {
		return time.Time{}
	}
	return t.UTC()
}

// coveredHeader returns a header as it was signed, or "" if it was not.
func coveredHeader(id signature.Identity, r *http.Request, name string) string {
	if !id.Covers(name) {
		return ""
	}
	lines := slices.Clone(r.Header[name])
	for i := range lines {
		lines[i] = strings.Trim(lines[i], " \t")
	}
	return strings.Join(lines, ", ")
}
