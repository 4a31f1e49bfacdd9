package changehub

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"changehub/hubpb"
)

const (
	reasonBytes = 4096
	// settlementBytes keeps a settlement far below the hub's limit on a request.
	settlementBytes = 256 << 10
	leaseBytes      = 10
	failureBytes    = 50
)

// An arrival is a delivery that is still encoded.
type arrival struct {
	encoded string
	lease   uint64
	// alone keeps it out of batches, because one that held it has failed.
	alone bool
}

// A session is what a consumer has received and has yet to send, on one stream. It does no I/O.
type session struct {
	ordered  bool
	deadline time.Duration

	// inbox is bounded by the stream's window.
	inbox []arrival
	// epoch rises whenever the leases so far have ended.
	epoch uint64
	// dropping holds from a reported failure until the rewind.
	dropping bool
	// ending half-closes the stream once the waiting settlements are sent.
	ending bool

	settlements []*hubpb.Settlement
	lastBytes   int
	// gathering holds settlements back for a moment, while the handlers have more to do anyway.
	gathering bool
	// hasSettled says that there is something for the hub to confirm.
	hasSettled bool
	// lost is what ended the stream before the hub confirmed.
	lost error
	// spoke says that something was queued since it was last cleared.
	spoke bool
}

func (s *session) receive(arrivals []arrival, rewound bool) {
	if rewound {
		s.endLeases()
		s.dropping = false
	}
	if !s.dropping && !s.ending {
		s.inbox = append(s.inbox, arrivals...)
	}
}

// take needs something in the inbox.
func (s *session) take(most int, into []arrival) []arrival {
	count := 1
	for count < min(most, len(s.inbox)) && !s.inbox[0].alone && !s.inbox[count].alone {
		count++
	}
	into = append(into, s.inbox[:count]...)
	clear(s.inbox[:count])
	s.inbox = s.inbox[count:]
	return into
}

// settle carries out the outcomes of one call, whose deliveries were taken in that epoch.
func (s *session) settle(epoch uint64, arrivals []arrival, outcomeOf func(i int) outcome) {
	var back []arrival
	for i, arrival := range arrivals {
		result := outcomeOf(i)
		switch {
		// On an ordered subscriber nothing may be settled ahead of an earlier event.
		case result.fate == putBack || result.fate == putBackAlone || s.ordered && len(back) > 0:
			arrival.alone = arrival.alone || result.fate == putBackAlone
			back = append(back, arrival)
		case epoch != s.epoch:
			s.hasSettled = true
		case result.fate == acknowledged:
			s.hasSettled = true
			settlement := s.settlementWithRoom(leaseBytes)
			settlement.Ack = append(settlement.Ack, arrival.lease)
		default:
			s.hasSettled = true
			s.fail(arrival.lease, result)
		}
	}
	if epoch == s.epoch {
		s.inbox = slices.Insert(s.inbox, 0, back...)
	}
}

func (s *session) fail(lease uint64, result outcome) {
	// Protobuf refuses a string that is not UTF-8, and the cut may split a character.
	reason := strings.ToValidUTF8(result.reason, "\ufffd")
	failure := &hubpb.Failure{Lease: lease, Reason: strings.ToValidUTF8(reason[:min(len(reason), reasonBytes)], "")}
	if result.delay > 0 {
		failure.Delay = durationpb.New(result.delay)
	}
	switch settlement := s.settlementWithRoom(failureBytes + len(failure.Reason)); result.fate {
	case rejected:
		settlement.Reject = append(settlement.Reject, failure)
	case unavailable:
		settlement.Unavailable = append(settlement.Unavailable, failure)
	default:
		settlement.Retry = append(settlement.Retry, failure)
	}
	if s.ordered {
		s.endLeases()
		s.dropping = true
	}
}

func (s *session) extend(lease uint64) {
	settlement := s.settlementWithRoom(leaseBytes)
	settlement.Extend = append(settlement.Extend, lease)
}

// settlementWithRoom lets all that gathers while the stream is busy go out as one message.
func (s *session) settlementWithRoom(bytes int) *hubpb.Settlement {
	if len(s.settlements) == 0 || s.lastBytes+bytes > settlementBytes {
		s.settlements, s.lastBytes = append(s.settlements, new(hubpb.Settlement)), 0
	}
	s.lastBytes += bytes
	s.spoke = true
	return s.settlements[len(s.settlements)-1]
}

func (s *session) hasOutgoing() bool {
	return s.ending || len(s.settlements) > 0 && (!s.gathering || len(s.inbox) == 0)
}

func (s *session) end() {
	s.ending = true
	s.endLeases()
}

func (s *session) endLeases() {
	s.inbox = nil
	s.epoch++
}
