package jwk_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestSetSkipsBadKeysAndKeepsTheReason(t *testing.T) {
	good := Must(json.Marshal(Must(Must(jwk.Generate(jwk.ES256)).WithID("good")).Public()))
	Equal(t, "use", member(good, "use"), "sig")
	Equal(t, "alg", member(good, "alg"), "ES256")
	okp := func(x string) map[string]string {
		return map[string]string{"kty": `"OKP"`, "crv": `"Ed25519"`, "alg": "", "y": "", "x": `"` + base64.RawURLEncoding.EncodeToString(Must(hex.DecodeString(x))) + `"`}
	}
	zeros := strings.Repeat("00", 31)
	for _, test := range []struct {
		changes map[string]string
		reason  string
	}{
		{map[string]string{"use": "null", "alg": "null", "d": "null", "key_ops": "null", "x5c": "7"}, ""},
		{map[string]string{"x": `"` + member(good, "x") + `="`}, ""},
		{map[string]string{"use": `"enc"`}, "not meant"},
		{map[string]string{"key_ops": `["sign"]`}, "not meant"},
		{map[string]string{"key_ops": `"verify"`}, "not meant"},
		{map[string]string{"qi": `""`}, "private"},
		{map[string]string{"crv": `"P-521"`}, "unsupported"},
		{map[string]string{"kty": "", "KTY": `"EC"`}, `no "kty"`},
		{map[string]string{"y": `"` + member(good, "x") + `"`}, "not on its curve"},
		{map[string]string{"x": `"AAAA` + member(good, "x") + `"`}, "not on its curve"},
		{map[string]string{"y": ""}, "missing"},
		{map[string]string{"alg": "1"}, "not a string"},
		{okp(zeros), "32 bytes"},
		{okp("02" + zeros), "not on its curve"},
		{okp("00" + zeros), "small order"},
		{okp("01" + zeros), "small order"},
		{okp("ec" + strings.Repeat("ff", 30) + "7f"), "small order"},
		{okp("c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"), "small order"},
		{okp("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85"), "small order"},
	} {
		test.changes["kid"] = `"odd"`
		set := Must(jwk.ParseSet(fmt.Appendf(nil, `[7, %s, %s]`, edit(good, test.changes), good), 3))
		Must(set.Find("good"))
		if _, err := set.Find("odd"); test.reason == "" {
			NoError(t, err)
		} else {
			ErrorContains(t, err, test.reason)
		}
		_, err := set.Find("Good")
		Equal(t, "a kid in another case", err, jwk.ErrNotFound)
	}
	_, err := jwk.ParseSet([]byte(`[{},{},{} and never valid`), 2)
	ErrorContains(t, err, "more than 2 keys")
}
