package changehub

import (
	"crypto/rand"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"changehub/hubpb"
)

const (
	// A request is full at either of these. A larger event travels alone.
	requestBytes  = 512 << 10
	requestEvents = 8192
	// A request that is not full goes out only while fewer than this are unanswered, so requests grow under load.
	eagerRequests = 2
)

// A batch is the events of one PublishRequest. Unless the hub refuses it, a batch that was sent keeps its events and
// its number, which is what makes sending it again safe.
type batch struct {
	encoded []byte
	events  int
	// atomic forbids splitting it.
	atomic bool
}

// split returns the first so many events, and the rest.
func (b batch) split(events int) (first, rest batch) {
	length := 0
	for range events {
		_, _, size := protowire.ConsumeField(b.encoded[length:])
		length += size
	}
	return batch{encoded: b.encoded[:length], events: events}, batch{encoded: b.encoded[length:], events: b.events - events}
}

func (b batch) event(position int) *Event {
	_, from := b.split(position)
	encoded, _ := protowire.ConsumeBytes(from.encoded[protowire.SizeVarint(tagRequestEvent):])
	event := new(Event)
	// This package encoded it, so it is well formed.
	_ = event.decode(string(encoded))
	return event
}

// An outbox holds the events that are published and not yet answered, as numbered requests. It does no I/O.
type outbox struct {
	producer string
	// firstNumber is the number of the first sealed batch.
	firstNumber uint64
	sealed      []batch
	open        batch
	heldBytes   int
	// sent counts the sealed batches that have gone out on the current stream.
	sent int
	// window is the most that may have, or 0 for all. It starts small after a failure, so that a full hub is not
	// sent everything again.
	window int
	// mostEvents of a request is lowered when a subscriber's limits cannot take a whole one.
	mostEvents int
	// queued and done count the events that were pushed and answered, which leaves out the skipped ones.
	queued, done uint64
	// skips are the runs of skipped events that lie behind unanswered ones.
	skips  []skipRun
	totals Totals
}

type skipRun struct{ afterQueued, count uint64 }

func newOutbox() outbox {
	return outbox{producer: rand.Text(), firstNumber: 1, mostEvents: requestEvents}
}

func (o *outbox) isEmpty() bool { return o.heldBytes == 0 }

// hasRoom lets an empty outbox take more than the whole limit.
func (o *outbox) hasRoom(length, limit int) bool { return o.isEmpty() || o.heldBytes+length <= limit }

// push copies the batch in, and reports whether there may be something new to send.
func (o *outbox) push(b batch) bool {
	o.heldBytes += len(b.encoded)
	o.queued += uint64(b.events)
	o.totals.Published += uint64(b.events)
	if b.atomic {
		o.seal()
		b.encoded = slices.Clone(b.encoded)
		o.sealed = append(o.sealed, b)
		return true
	}
	if o.open.events >= requestEvents || len(o.open.encoded)+len(b.encoded) > requestBytes {
		o.seal()
	}
	if len(o.open.encoded)+len(b.encoded) > cap(o.open.encoded) {
		o.open.encoded = append(make([]byte, 0, max(requestBytes, len(b.encoded))), o.open.encoded...)
	}
	o.open.encoded = append(o.open.encoded, b.encoded...)
	o.open.events++
	return o.open.events == 1
}

// skip gives an index to an event that is not sent. It counts as accepted once all before it are.
func (o *outbox) skip() {
	o.totals.Published++
	o.totals.Skipped++
	switch last := len(o.skips) - 1; {
	case o.isEmpty():
		o.totals.Accepted++
	case last >= 0 && o.skips[last].afterQueued == o.queued:
		o.skips[last].count++
	default:
		o.skips = append(o.skips, skipRun{o.queued, 1})
	}
}

// indexAt returns the index of the event at this position of the oldest request.
func (o *outbox) indexAt(position int) uint64 {
	index := o.totals.Accepted + uint64(position)
	for _, run := range o.skips {
		if run.afterQueued <= o.done+uint64(position) {
			index += run.count
		}
	}
	return index
}

func (o *outbox) seal() {
	if o.open.events > 0 {
		o.sealed = append(o.sealed, o.open)
		// The next batch goes on in the same buffer, so a lone event does not cost a new one.
		o.open = batch{encoded: o.open.encoded[len(o.open.encoded):]}
	}
}

func (o *outbox) canSend() bool {
	if o.window > 0 && o.sent >= o.window {
		return false
	}
	return o.sent < len(o.sealed) || o.open.events > 0 && o.sent < eagerRequests
}

// nextRequest returns an encoded PublishRequest. It needs canSend.
func (o *outbox) nextRequest() mem.BufferSlice {
	if o.sent == len(o.sealed) {
		o.seal()
	}
	if next := o.sealed[o.sent]; next.events > o.mostEvents && !next.atomic {
		first, rest := next.split(o.mostEvents)
		o.sealed = slices.Replace(o.sealed, o.sent, o.sent+1, first, rest)
	}
	events := o.sealed[o.sent].encoded
	numbering := appendNumber(appendText(nil, tagProducerID, o.producer), tagProducerSequence, o.firstNumber+uint64(o.sent))
	o.sent++
	return mem.BufferSlice{mem.SliceBuffer(events), mem.SliceBuffer(numbering)}
}

// answered is for the oldest request, since the hub answers in the order sent.
func (o *outbox) answered(response *hubpb.PublishResponse) {
	if o.sent == 0 {
		return
	}
	oldest := o.sealed[0]
	o.sealed[0] = batch{}
	o.sealed = o.sealed[1:]
	o.sent--
	o.firstNumber++
	if o.window > 0 {
		o.window++
	}
	o.heldBytes -= len(oldest.encoded)
	o.done += uint64(oldest.events)
	o.totals.Accepted += uint64(oldest.events)
	for len(o.skips) > 0 && o.skips[0].afterQueued <= o.done {
		o.totals.Accepted += o.skips[0].count
		o.skips = o.skips[1:]
	}
	o.totals.Routed += uint64(response.Routed)
	o.totals.Unwanted += uint64(response.Unwanted)
	o.totals.Duplicates += uint64(response.Duplicates)
	o.totals.LastSequence = max(o.totals.LastSequence, response.LastSequence)
}

// rewind makes all that is unanswered go out again.
func (o *outbox) rewind() { o.sent, o.window = 0, 1 }

// renumber goes on as a new producer. It is false if this one has had no answer, so that there was nothing to forget.
func (o *outbox) renumber() bool {
	hadAnswer := o.firstNumber > 1
	o.producer, o.firstNumber = rand.Text(), 1
	return hadAnswer
}

func (o *outbox) oldest() batch {
	if len(o.sealed) == 0 {
		return batch{}
	}
	return o.sealed[0]
}

// halveRequests makes the oldest request, which was refused for its size, and all later ones smaller.
func (o *outbox) halveRequests() {
	o.mostEvents = (o.oldest().events + 1) / 2
	// Under the old numbers, other contents may still be on their way over a lost stream.
	o.renumber()
}

// cut drops all but the first so many events of the oldest request.
func (o *outbox) cut(keep int) {
	kept, _ := o.oldest().split(keep)
	o.sealed, o.open, o.heldBytes = nil, batch{}, len(kept.encoded)
	if keep > 0 {
		o.sealed = []batch{kept}
	}
	o.renumber()
}
