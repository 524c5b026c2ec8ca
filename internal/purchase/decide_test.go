package purchase

import (
	"testing"

	"github.com/ucpsig/ucpsig/internal/once"
)

// completion returns what is known of a completion. With doubt, an attempt under its key may have run.
func completion(standing once.Standing, doubt bool, last ending, read reading, edits ...func(*known)) known {
	k := known{completes: true, standing: standing, resumed: doubt, last: last, reading: read, rested: last != unsent}
	for _, edit := range edits {
		edit(&k)
	}
	return k
}

func visited(k *known)     { k.visited = true }
func justEnded(k *known)   { k.rested = false }
func neededBuyer(k *known) { k.neededBuyer = true }
func spent(k *known)       { k.isSpent = true }
func timeUp(k *known)      { k.isTimeUp = true }

func TestDecide(t *testing.T) {
	const sure, doubt = false, true
	for name, c := range map[string]struct {
		known known
		want  decision
	}{
		"a write is sent":                     {known{}, send},
		"a lost write pauses":                 {known{resumed: true, last: lost}, wait},
		"and is sent again":                   {known{resumed: true, last: lost, rested: true}, send},
		"its resend's refusal is the answer":  {known{resumed: true, last: refused}, answer},
		"unless that came before the key":     {known{resumed: true, last: turnedAway}, unknown},
		"a write in doubt ends unknown":       {known{resumed: true, last: notDone, isTimeUp: true}, unknown},
		"a lost read ends in its own error":   {known{last: lost, isSpent: true}, answer},
		"an answer that was not kept is told": {known{resumed: true, last: notKept}, answerInDoubt},

		"1: a first completion is sent unread": {completion(once.Mine, sure, unsent, unread), send},
		"1: but not without the turn":          {completion(once.Busy, sure, unsent, ready), wait},

		"3: a refusal is the answer":       {completion(once.Mine, sure, refused, unread), answer},
		"3: so is a 401":                   {completion(once.Mine, sure, turnedAway, unread), answer},
		"3: a 429 is retried unread":       {completion(once.Mine, sure, notDone, unread), send},
		"3: or is the answer in the end":   {completion(once.Mine, sure, notDone, unread, spent), answer},
		"3: but ends no earlier doubt":     {completion(once.Mine, doubt, notDone, ready, timeUp), unknown},
		"3: a trustworthy answer ends one": {completion(once.Mine, doubt, answered, unread), answer},

		"4: doubt is read at once":             {completion(once.Early, doubt, lost, unread, justEnded), readCheckout},
		"4: also after the last attempt":       {completion(once.Early, doubt, lost, unread, spent), readCheckout},
		"4: completed":                         {completion(once.Early, doubt, lost, completed), answerWithCheckout},
		"4: in progress":                       {completion(once.Early, doubt, lost, inProgress), answerWithCheckout},
		"4: canceled":                          {completion(once.Early, doubt, lost, canceled), answerWithCheckout},
		"4: waiting for the buyer":             {completion(once.Early, doubt, lost, needsBuyer), answerWithCheckout},
		"4: but not if it was so before":       {completion(once.Early, doubt, lost, needsBuyer, neededBuyer), wait},
		"4: until ResendAfter has passed":      {completion(once.Mine, doubt, lost, needsBuyer, neededBuyer), answerWithCheckout},
		"4: an answer not kept stays in doubt": {completion(once.Early, doubt, notKept, ready), answerInDoubt},

		"5: too early":                 {completion(once.Early, doubt, lost, ready), wait},
		"5: too early, and unasked":    {completion(once.Early, doubt, lost, cannotAsk), wait},
		"5: incomplete, for now":       {completion(once.Early, doubt, lost, incomplete), wait},
		"5: the time has come":         {completion(once.Mine, doubt, lost, unread), readCheckout},
		"5: ready":                     {completion(once.Mine, doubt, lost, ready), send},
		"5: cannot be asked":           {completion(once.Mine, doubt, lost, cannotAsk), send},
		"5: incomplete":                {completion(once.Mine, doubt, lost, incomplete), answerWithCheckout},
		"5: a failed read":             {completion(once.Mine, doubt, lost, failed), wait},
		"5: no read would get through": {completion(once.Mine, doubt, lost, denied), unknown},

		"6: a refusal is checked":      {completion(once.Mine, doubt, refused, unread), readCheckout},
		"6: and borne out":             {completion(once.Mine, doubt, refused, ready), answer},
		"6: but not too early":         {completion(once.Early, doubt, refused, ready), wait},
		"6: or overruled":              {completion(once.Mine, doubt, refused, completed), answerWithCheckout},
		"6: or cannot be checked":      {completion(once.Mine, doubt, refused, cannotAsk), unknown},
		"6: a 401 is never an outcome": {completion(once.Mine, doubt, turnedAway, ready), unknown},

		"7: another call is at work":   {completion(once.Busy, sure, unsent, inProgress), wait},
		"7: and has completed it":      {completion(once.Busy, sure, unsent, completed), answerWithCheckout},
		"7: another key is in doubt":   {completion(once.Pledged, sure, unsent, ready), unknown},
		"7: and has settled":           {completion(once.Pledged, sure, unsent, needsBuyer), answerWithCheckout},
		"7: another key has finished":  {completion(once.Finished, sure, unsent, cannotAsk), unknown},
		"7: this key has finished":     {completion(once.Finished, doubt, unsent, cannotAsk), send},
		"7: and a read is out of date": {completion(once.Finished, doubt, unsent, needsBuyer), wait},

		"8: it is read first":       {completion(once.Mine, sure, unsent, unread, visited), readCheckout},
		"8: in progress":            {completion(once.Mine, sure, unsent, inProgress, visited), answerWithCheckout},
		"8: after a decline":        {completion(once.Mine, sure, unsent, ready, visited), send},
		"8: after 3-D Secure":       {completion(once.Mine, sure, unsent, needsBuyer, visited), send},
		"8: a failed read":          {completion(once.Mine, sure, unsent, failed, visited), wait},
		"8: which leaves it untold": {completion(once.Mine, sure, unsent, failed, visited, timeUp), unknown},
	} {
		if got := decide(c.known); got != c.want {
			t.Errorf("%s: decide(%+v) = %d; want %d", name, c.known, got, c.want)
		}
	}
}

// everythingKnown yields every combination, also those that no call can reach.
func everythingKnown(yield func(known) bool) {
	for standing := once.Mine; standing <= once.Finished; standing++ {
		for last := range notKept + 1 {
			for read := range denied + 1 {
				for bits := range 1 << 7 {
					has := func(bit int) bool { return bits>>bit&1 == 1 }
					k := known{
						standing: standing, last: last, reading: read, completes: has(0), visited: has(1),
						resumed: has(2), rested: has(3), neededBuyer: has(4), isSpent: has(5), isTimeUp: has(6),
					}
					if !yield(k) {
						return
					}
				}
			}
		}
	}
}

func TestEveryDecisionKeepsTheRules(t *testing.T) {
	decided := map[decision]bool{}
	for k := range everythingKnown {
		d := decide(k)
		decided[d] = true
		require := func(when, holds bool, rule string) {
			if when && !holds {
				t.Fatalf("decide(%+v) = %d, but %s", k, d, rule)
			}
		}
		isMine := k.standing == once.Mine
		isInDoubt := k.resumed || k.completes && !isMine
		pays := d == send && k.completes
		asksForReplay := k.standing == once.Finished && k.resumed && k.last != lost && k.reading == cannotAsk
		isOpen := k.reading == ready || k.reading == incomplete || k.reading == needsBuyer
		isPaid := k.reading == completed || k.reading == inProgress

		require(pays, isMine || asksForReplay, "only the turn's holder pays")
		require(pays && isInDoubt, k.reading == ready || k.reading == cannotAsk, "a resend needs a read that allows it")
		require(pays && k.visited, !isPaid && (isOpen || k.reading == canceled || k.reading == cannotAsk), "a later completion needs a read")
		require(d == send, k.last == unsent || k.rested && (k.last == notDone || k.last == lost), "a resend needs a cause and a pause")
		require(d == send, !k.isSpent, "Attempts is a limit")
		require(k.isTimeUp, d != send && d != readCheckout && d != wait, "For is a limit")
		require(d == readCheckout, k.completes && k.reading == unread, "a checkout is read once between pauses")
		require(d == readCheckout, isInDoubt || k.visited, "an undisturbed purchase reads nothing")

		isBorneOut := k.last == refused && (!k.completes || isMine && isOpen)
		require(d == answer && isInDoubt, k.last == answered || isBorneOut, "only evidence ends a doubt")
		require(d == answer && k.completes && k.visited, k.last != unsent, "an earlier completion may have gone through")
		require(d == answerWithCheckout, k.completes && (isPaid || k.reading == canceled || isOpen && k.reading != ready), "only a checkout that has moved is an answer")
		isStale := k.reading == incomplete || k.reading == needsBuyer && k.neededBuyer
		require(d == answerWithCheckout && isStale, isMine, "a checkout may look as before for ResendAfter")
		isFinal := k.reading == completed || k.reading == canceled
		require(d == answerWithCheckout && !isFinal, k.standing != once.Busy && k.standing != once.Finished, "ending a doubt takes the lock")
		require(d == answerInDoubt, k.last == notKept, "only the business's own doubt is a response")
		require(d == unknown, isInDoubt || k.visited, "nothing is unknown without a cause")
	}
	if len(decided) != int(unknown)+1 {
		t.Errorf("only these decisions were made: %v", decided)
	}
}
