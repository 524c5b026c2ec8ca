package purchase

// This file decides what a call does next. It is the only place that does, and it does nothing
// else, so that a table can test it. What must stay true:
//
//   - An open checkout does not prove that nothing ran, since shops show it open while they
//     charge. A completion in doubt is sent again only once the turn is Mine again, which takes
//     ResendAfter, and only on a read that came after that.
//   - A read that fails, or cannot be understood, allows nothing.
//   - Once an attempt may have run, a later refusal is the outcome only if it speaks for that
//     attempt too.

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

// A reading is what came of asking for the checkout since the latest attempt or pause.
type reading int

const (
	unread    reading = iota
	paid              // completed, or being completed
	halted            // canceled, or waiting for the buyer
	ready             // ready for completion
	notReady          // any other status
	cannotAsk         // the business has no way to show it
	failed            // the read failed, or could not be understood
	denied            // and no further read would get through
)

// known is all that a decision depends on.
type known struct {
	completes bool          // the call is a completion
	standing  once.Standing // at the checkout's turn
	visited   bool          // the checkout has had a completion before
	resumed   bool          // an earlier attempt under this key may have run

	last    ending
	reading reading
	rested  bool // there has been a pause since the latest attempt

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
	isOver := k.last != unsent && k.last != notDone && !k.last.mayHaveRun()
	switch {
	case k.last == answered, isOver && !k.inDoubt():
		return answer
	case k.completes:
		return decideCompletion(k)
	case k.last == refused: // the key protects it, or else nothing does
		return answer
	case k.last == unsent, k.last == notDone, k.last == lost:
		return sendIfAllowed(k)
	}
	return giveUp(k)
}

func decideCompletion(k known) decision {
	needsReading := k.inDoubt() || k.visited
	switch {
	case k.reading == paid, k.reading == halted && k.inDoubt():
		return answerWithCheckout
	case !needsReading, k.last == notDone && !k.rested:
		return sendIfAllowed(k)
	case k.last == refused && (k.reading == ready || k.reading == notReady) && k.standing == once.Mine:
		return answer
	case k.isTimeUp, k.reading == denied:
		return giveUp(k)
	case k.reading == unread:
		return readCheckout
	case k.isSpent:
		return giveUp(k)
	case k.reading == failed:
		return wait
	case !k.inDoubt():
		return sendIfAllowed(k)
	}
	return decideInDoubt(k)
}

// decideInDoubt is for a completion whose checkout has been read, and has not settled.
func decideInDoubt(k known) decision {
	if k.last != unsent && k.last != notDone && k.last != lost {
		return giveUp(k)
	}
	switch k.standing {
	case once.Mine:
		if k.reading == notReady {
			return answerWithCheckout
		}
		return sendIfAllowed(k)
	case once.Pledged:
		return unknown
	case once.Finished:
		if k.reading != cannotAsk { // the read is out of date
			return wait
		}
		if k.resumed && k.last == unsent { // only a replay can show the answer again
			return send
		}
		return unknown
	}
	return wait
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
	case k.inDoubt():
		return unknown
	}
	return answer
}
