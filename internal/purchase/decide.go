package purchase

// This file decides what a call does next. It is the only place that does, and it does nothing
// else, so that a table can test it. An open checkout does not prove that nothing ran, since
// shops show it open while they charge, and many ignore keys. So a completion has these rules:
//
//  1. It is recorded, by taking the checkout's turn, before it is sent.
//  2. Its attempt has no time limit but the call's.
//  3. It is in doubt from when it may have arrived until a trustworthy answer comes.
//  4. In doubt, the checkout is read. One that has settled is the answer.
//  5. It is sent again only when the turn is Mine again, which takes ResendAfter, and a read then
//     shows that the checkout is ready or cannot be asked for. A read that fails allows nothing.
//  6. A refusal of the resend is the outcome only if it is a replay, or if a further read shows
//     the checkout open. Unless the payment was declined, that read waits for ResendAfter too.
//  7. It waits while another call is at work, and is not sent while another key is in doubt.
//  8. A checkout that has had a completion is read first, and is the answer if paid or being paid.
//
// Rule 1 is kept in call.go, rule 2 in attempt.go, and rule 3 in classify.go.

import "github.com/ucpsig/ucpsig/internal/once"

// An ending says what came of the latest attempt.
type ending int

const (
	unsent     ending = iota // there has been none
	answered                 // the business gave its answer for the key: a success, or a replay
	refused                  // it refused this attempt
	turnedAway               // it refused this attempt before it looked at the key, as with 401
	notDone                  // nothing ran, and another attempt may get through
	hopeless                 // nothing ran, and no attempt would get through
	lost                     // it may have run, and another attempt may get its answer
	unusable                 // it may have run, and another attempt would get no better answer
	notKept                  // the business says that it may have run, and has no better answer
)

func (e ending) mayHaveRun() bool { return e == lost || e == unusable || e == notKept }

func (e ending) allowsAnother() bool { return e == unsent || e == notDone || e == lost }

// A reading is what came of asking for the checkout since the latest attempt or pause.
type reading int

const (
	unread reading = iota
	completed
	canceled
	inProgress
	needsBuyer
	ready
	incomplete
	cannotAsk // the business has no way to show it
	failed    // the read failed, or could not be understood
	denied    // and no further read would get through
)

func (r reading) isFinal() bool   { return r == completed || r == canceled }
func (r reading) isSettled() bool { return r.isFinal() || r == inProgress || r == needsBuyer }
func (r reading) isOpen() bool    { return r == needsBuyer || r == ready || r == incomplete }

func (r reading) showsCheckout() bool { return r.isSettled() || r.isOpen() }

// known is all that a decision depends on.
type known struct {
	completes bool          // the call is a completion
	standing  once.Standing // at the checkout's turn
	visited   bool          // the checkout has had a completion before
	resumed   bool          // an earlier attempt under this key may have run

	last        ending
	reading     reading
	rested      bool // there has been a pause since the latest attempt
	neededBuyer bool // the checkout may have done so before that attempt, and still look so

	isSpent  bool // Retry.Attempts allows no more
	isTimeUp bool
}

// inDoubt reports that the purchase may have been made, under this key or another.
func (k known) inDoubt() bool { return k.resumed || (k.completes && k.standing != once.Mine) }

// A decision is what to do next. The last four end the call.
type decision int

const (
	send decision = iota
	readCheckout
	wait
	answer             // with the latest attempt's response or error
	answerWithCheckout // as it was read
	answerInDoubt      // with the latest response, which does not tell the outcome
	unknown
)

func decide(k known) decision {
	isOver := k.last == refused || k.last == turnedAway || k.last == hopeless
	switch {
	case k.last == answered, isOver && !k.inDoubt():
		return answer
	case k.completes && (k.inDoubt() || k.visited): // rules 4, 7 and 8
		return decideByReading(k)
	case k.last == refused: // the key protects it, or else nothing does
		return answer
	case k.last.allowsAnother():
		return sendIfAllowed(k)
	}
	return giveUp(k)
}

// decideByReading is for a completion that is not sent unless its checkout has been read.
func decideByReading(k known) decision {
	switch {
	case k.readingIsAnswer(): // rules 4, 7 and 8
		return answerWithCheckout
	case k.last == refused && k.reading.isOpen() && k.standing == once.Mine: // rule 6
		return answer
	case k.last == notDone && !k.rested: // the pause comes first, so that the read is fresh
		return sendIfAllowed(k)
	case k.isTimeUp, k.reading == denied:
		return giveUp(k)
	case k.reading == unread:
		return readCheckout
	case k.isSpent:
		return giveUp(k)
	case k.reading == failed: // rule 5
		return wait
	case k.last == refused && k.reading.isOpen() && k.standing == once.Early: // rule 6
		return wait
	case !k.last.allowsAnother():
		return giveUp(k)
	case !k.inDoubt(): // rule 8
		return sendIfAllowed(k)
	}
	return decideByStanding(k)
}

// readingIsAnswer reports that the checkout shows what became of the purchase.
func (k known) readingIsAnswer() bool {
	switch {
	case !k.inDoubt():
		return k.reading == completed || k.reading == inProgress
	case k.standing == once.Busy, k.standing == once.Finished: // the store's doubt stays, and would keep the next key out
		return k.reading.isFinal()
	case k.reading == needsBuyer:
		return !k.neededBuyer
	}
	return k.reading.isSettled()
}

// decideByStanding is for a completion in doubt, to which the read has given no answer.
func decideByStanding(k known) decision {
	switch k.standing {
	case once.Mine: // rule 5
		if k.reading == ready || k.reading == cannotAsk {
			return sendIfAllowed(k)
		}
		return answerWithCheckout
	case once.Pledged: // rule 7
		return unknown
	case once.Finished:
		if k.reading != cannotAsk { // the read is out of date
			return wait
		}
		if k.resumed && k.last != lost { // only a replay can show the answer again
			return sendIfAllowed(k)
		}
		return unknown
	}
	return wait // for ResendAfter to pass, or for whoever is at work
}

func sendIfAllowed(k known) decision {
	switch {
	case k.isSpent, k.isTimeUp:
		return giveUp(k)
	case k.last != unsent && !k.rested:
		return wait
	}
	return send
}

// giveUp ends the call with its latest attempt's result, unless that would hide a doubt.
func giveUp(k known) decision {
	switch {
	case k.last == notKept:
		return answerInDoubt
	case k.inDoubt(), k.visited && k.last == unsent: // the earlier completion may have gone through since
		return unknown
	}
	return answer
}
