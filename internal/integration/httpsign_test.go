package integration

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/yaronf/httpsign"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/jwk"
)

func TestAgainstHTTPSign(t *testing.T) { interoperate(t, httpsignPeer{}) }

var sha256Only = []string{httpsign.DigestSha256}

func secretOf[K *ecdsa.PrivateKey | ed25519.PrivateKey](key *jwk.PrivateKey) K {
	block, _ := pem.Decode(Must(key.ExportPEM()))
	return Must(x509.ParsePKCS8PrivateKey(block.Bytes)).(K)
}

func httpsignSigner(key *jwk.PrivateKey, fields httpsign.Fields) httpsign.Signer {
	cfg := httpsign.NewSignConfig().SetKeyID(key.ID()).SignAlg(false)
	switch key.Public().Algorithm() {
	case jwk.ES256:
		return *Must(httpsign.NewP256Signer(*secretOf[*ecdsa.PrivateKey](key), cfg, fields))
	case jwk.ES384:
		return *Must(httpsign.NewP384Signer(*secretOf[*ecdsa.PrivateKey](key), cfg, fields))
	default:
		return *Must(httpsign.NewEd25519Signer(secretOf[ed25519.PrivateKey](key), cfg, fields))
	}
}

func httpsignVerifier(key jwk.PublicKey, fields httpsign.Fields) httpsign.Verifier {
	cfg := httpsign.NewVerifyConfig().SetKeyID(key.ID()).SetVerifyCreated(false) // UCP has no age limit
	switch key.Algorithm() {
	case jwk.ES256:
		return *Must(httpsign.NewP256Verifier(*key.Crypto().(*ecdsa.PublicKey), cfg, fields))
	case jwk.ES384:
		return *Must(httpsign.NewP384Verifier(*key.Crypto().(*ecdsa.PublicKey), cfg, fields))
	default:
		return *Must(httpsign.NewEd25519Verifier(key.Crypto().(ed25519.PublicKey), cfg, fields))
	}
}

func httpsignSign(signer httpsign.Signer, r *http.Request) error {
	sum, err := httpsign.GenerateContentDigestHeader(&r.Body, sha256Only)
	if err != nil {
		return err
	}
	r.Header.Set("Content-Digest", sum)
	input, value, err := httpsign.SignRequest("sig1", signer, r)
	r.Header.Set("Signature-Input", input)
	r.Header.Set("Signature", value)
	return err
}

func httpsignVerify(verifier httpsign.Verifier, r *http.Request) error {
	if err := httpsign.VerifyRequest("sig1", verifier, r); err != nil {
		return err
	}
	return httpsign.ValidateContentDigestHeader(r.Header["Content-Digest"], &r.Body, sha256Only)
}

func boundResponseFields() httpsign.Fields {
	fields := httpsign.NewFields().AddHeaders("@status", "content-digest", "content-type")
	for _, name := range []string{"@method", "@authority", "@path", "@query", "idempotency-key"} {
		fields.AddRequestComponent(name)
	}
	return *fields
}

type httpsignPeer struct{}

func (httpsignPeer) serve(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := httpsignVerify(httpsignVerifier(theirs, httpsign.Headers(requestFields...)), r); err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		resp := &http.Response{StatusCode: http.StatusCreated, Header: w.Header(), Body: r.Body}
		resp.Header.Set("Content-Type", "application/json")
		resp.Header.Set("Content-Digest", Must(httpsign.GenerateContentDigestHeader(&resp.Body, sha256Only)))
		input, value, err := httpsign.SignResponse("theirs", httpsignSigner(own, boundResponseFields()), resp, r)
		Equal(t, "signing error", err, nil)
		resp.Header.Set("Signature-Input", input)
		resp.Header.Set("Signature", value)
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (httpsignPeer) call(t *testing.T, own *jwk.PrivateKey, theirs jwk.PublicKey, url string) (string, error) {
	r := Must(http.NewRequest("POST", url, strings.NewReader(interopBody)))
	r.Header = http.Header{"Ucp-Agent": {`profile="` + agentURL + `"`}, "Idempotency-Key": {"key-1"}, "Content-Type": {"application/json"}}
	NoError(t, httpsignSign(httpsignSigner(own, httpsign.Headers(requestFields...)), r))
	resp := Must(http.DefaultClient.Do(r))
	err := errors.Join(
		httpsign.VerifyResponse("sig1", httpsignVerifier(theirs, boundResponseFields()), resp, r),
		httpsign.ValidateContentDigestHeader(resp.Header["Content-Digest"], &resp.Body, sha256Only),
	)
	return fmt.Sprint(resp.StatusCode, " ", Text(resp.Body)), err
}
