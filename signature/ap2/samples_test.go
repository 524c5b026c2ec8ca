package ap2_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/profile"
	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

type sample struct {
	Name, Checkout, Profile, Mandate, Want string
	ProfileURL                             string `json:"profile_url"`
	PlatformProfile                        string `json:"platform_profile"`
	Now                                    int64
}

func samples(t testing.TB, name string) []sample {
	var list []sample
	NoError(t, json.Unmarshal(Must(os.ReadFile(filepath.Join(Root(), "testdata", "ap2", name))), &list))
	if len(list) == 0 {
		t.Fatalf("%s is empty", name)
	}
	return list
}

func (s sample) purchase() ap2.Purchase {
	return ap2.Purchase{
		Checkout: []byte(s.Checkout), BusinessURL: s.ProfileURL, Business: Must(profile.Parse([]byte(s.Profile))),
		Platform: Must(profile.Parse([]byte(s.PlatformProfile))), PlatformTrusted: true, Now: time.Unix(s.Now, 0),
	}
}

// code returns "ok", or the code of a *signature.Error.
func code(err error) string {
	if err == nil {
		return "ok"
	}
	if e, ok := errors.AsType[*signature.Error](err); ok {
		return string(e.Code)
	}
	return "no code: " + err.Error()
}

func second[T any](_ T, err error) error { return err }

func TestCheckoutSamples(t *testing.T) {
	for _, s := range samples(t, "merchant-authorization.json") {
		Equal(t, s.Name, code(ap2.VerifyCheckout([]byte(s.Checkout), Must(profile.Parse([]byte(s.Profile))))), s.Want)
	}
}

func TestMandateSamples(t *testing.T) {
	for _, s := range samples(t, "mandates.json") {
		Equal(t, s.Name, code(second(ap2.VerifyMandate(s.Mandate, s.purchase()))), s.Want)
	}
}
