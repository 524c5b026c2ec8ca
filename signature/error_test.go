package signature_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature"
)

// The codes are read from the source, so that a new one cannot get 401 by being overlooked.
func TestEveryCodeHasItsStatus(t *testing.T) {
	want := map[string]int{}
	for status, codes := range map[int]string{
		400: "digest_mismatch algorithm_unsupported invalid_profile_url invalid_request idempotency_key_missing idempotency_key_invalid",
		401: "signature_missing signature_invalid key_not_found unauthorized " +
			"mandate_required agent_missing_key mandate_invalid_signature mandate_expired mandate_scope_mismatch " +
			"merchant_authorization_missing merchant_authorization_invalid",
		403: "profile_not_trusted order_not_owned", 404: "not_found", 409: "idempotency_conflict already_completed already_canceled", 413: "body_too_large",
		422: "profile_malformed version_unsupported", 424: "profile_unreachable", 500: "response_not_kept", 503: "unavailable request_in_progress",
	} {
		for code := range strings.FieldsSeq(codes) {
			want[code] = status
		}
	}
	constant, root, seen := regexp.MustCompile(`\b[A-Z]\w+ +(?:signature\.)?Code += "(\w+)"`), os.DirFS(Root()), 0
	for _, pattern := range []string{"*.go", "*/*.go", "*/*/*.go"} {
		for _, file := range Must(fs.Glob(root, pattern)) {
			for _, match := range constant.FindAllStringSubmatch(Page(file), -1) {
				err := signature.NewError(signature.Code(match[1]), "", nil)
				Equal(t, match[1], err.Status, want[match[1]])
				Equal(t, match[1]+" asks for a retry", err.RetryAfter > 0, err.Status == 503)
				seen++
			}
		}
	}
	Equal(t, "codes", seen, len(want))
}

func TestAMessageThatQuotesTheSenderIsCut(t *testing.T) {
	Equal(t, "length", len(signature.NewError(signature.CodeInvalidRequest, strings.Repeat("x", 9000), nil).Message), 603)
	Equal(t, "a nil error in a log", (*signature.Error)(nil).LogValue().String(), "[]")
}
