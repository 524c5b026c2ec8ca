package ap2

import (
	"errors"
	"fmt"
	"time"

	"github.com/ucpsig/ucpsig/internal/jws"
	"github.com/ucpsig/ucpsig/profile"
)

// opened is a mandate whose signatures and hashes hold. Its claims stand in up to three layers.
type opened struct {
	keyID       string
	checkoutJWT string // empty if it was withheld

	top     claims // of the JWT that the platform signed
	mandate claims // the same, unless they are in a delegate_payload
	binding claims // nil without key binding
}

func open(token string, platform *profile.Document) (opened, error) {
	t, err := splitSDJWT(token)
	if err != nil {
		return opened{}, err
	}
	keyID, err := verifyBy(jws.Split(t.issued), platform)
	if err != nil {
		return opened{}, err
	}
	top, err := t.reveal()
	if err != nil {
		return opened{}, err
	}
	binding, err := t.checkBinding(top)
	if err != nil {
		return opened{}, err
	}
	mandate, err := mandateIn(top)
	if err != nil {
		return opened{}, err
	}
	checkoutJWT, err := checkoutIn(mandate)
	if err != nil {
		return opened{}, err
	}
	return opened{keyID: keyID, checkoutJWT: checkoutJWT, top: top, mandate: mandate, binding: binding}, nil
}

// mandateIn returns the claims of the checkout mandate in a token.
func mandateIn(top claims) (claims, error) {
	mandate := top
	if delegated, ok := top["delegate_payload"]; ok {
		list, _ := delegated.([]any)
		if len(list) != 1 {
			return nil, errors.New("its delegate_payload must disclose exactly one mandate")
		}
		mandate, _ = list[0].(claims)
	}
	if mandate["vct"] != mandateKind {
		return nil, fmt.Errorf("its vct is not %q", mandateKind)
	}
	return mandate, nil
}

// checkoutIn returns the signed checkout in a mandate, or "" if there is none.
func checkoutIn(mandate claims) (string, error) {
	if mandate["checkout_jwt"] == nil {
		return "", nil
	}
	checkoutJWT, isText := mandate["checkout_jwt"].(string)
	if !isText || mandate["checkout_hash"] != hash(checkoutJWT) {
		return "", errors.New("its checkout_hash is not of its checkout_jwt")
	}
	return checkoutJWT, nil
}

// checkTimes honours the times in every layer, and requires "exp" of the mandate itself.
func (o opened) checkTimes(now time.Time) (expired bool, _ error) {
	if o.mandate["exp"] == nil {
		return false, errors.New("it has no exp")
	}
	seconds := float64(now.Unix())
	for _, layer := range [...]claims{o.top, o.mandate, o.binding} {
		for _, name := range [...]string{"exp", "nbf", "iat"} {
			if layer[name] == nil {
				continue
			}
			at, isNumber := layer[name].(float64)
			switch {
			case !isNumber:
				return false, fmt.Errorf("its %s is not a number", name)
			case name == "exp":
				expired = expired || seconds-at > skewSeconds
			case at-seconds > skewSeconds:
				return false, fmt.Errorf("its %s is in the future", name)
			}
		}
	}
	return expired, nil
}

// allClaim reports whether a claim is a string that fits wherever it stands. A key binding
// must have the claim, and the other layers may.
func (o opened) allClaim(name string, fits func(string) bool) bool {
	if o.binding != nil && o.binding[name] == nil {
		return false
	}
	for _, layer := range [...]claims{o.binding, o.top, o.mandate} {
		if layer[name] == nil {
			continue
		}
		text, isText := layer[name].(string)
		if !isText || !fits(text) {
			return false
		}
	}
	return true
}
