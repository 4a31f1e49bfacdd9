package changehub

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"
)

// PublisherOptions are the settings of a [Publisher]. Nil means the defaults.
type PublisherOptions struct {
	// MaxBufferedBytes bounds the unanswered events that are held in memory. The default is 8 MiB.
	MaxBufferedBytes int
	// GiveUpAfter stops the publisher when events have waited this long and none was accepted.
	// The default is a minute, and a negative value means never.
	GiveUpAfter time.Duration
	// SkipUnwanted leaves out the events of its publisher that no subscriber wants, except in PublishAtomic.
	// They still get an index.
	SkipUnwanted *Interest
	// OnInterruption is called with the cause when retrying begins. It must not block.
	OnInterruption func(error)
}

// Totals count a publisher's events.
type Totals struct {
	// Published have an index. The first Accepted of them are durable, or were Skipped as unwanted.
	Published, Accepted, Skipped uint64
	// Of those answered, Routed were wanted by a subscriber, Unwanted were not, and Duplicates were known to the hub
	// already, by their ID or because a lost answer made the publisher send them again.
	Routed, Unwanted, Duplicates uint64
	// LastSequence is the hub's highest sequence at the latest answer.
	LastSequence uint64
}

// A Publisher sends events in the order given, in batches, without waiting for each answer. After a lost connection
// or a restart of the hub it sends again what was not answered, and nothing is doubled or reordered.
//
// An event is safe only once [Publisher.Flush], [Publisher.Durable] or [Publisher.Close] has returned nil for it.
// A [*RefusedError] or [*StoppedError] stops the publisher for good, so that no event overtakes a failed one.
//
// It is safe for concurrent use.
type Publisher struct {
	client   *Client
	settings PublisherOptions
	stop     context.CancelCauseFunc
	done     chan struct{}

	mu     sync.Mutex
	outbox outbox
	// work wakes the sender, and progress wakes callers.
	work, progress signal
	// patience runs from the latest answer, while events wait.
	patience *time.Timer
	// interruption is what went wrong last, since the latest answer.
	interruption error
	closing      bool
	// refusal is reported once the events before the refused one are durable.
	refusal *RefusedError
	stopped error
}

// NewPublisher returns a publisher, which runs until it or the client is closed.
func (c *Client) NewPublisher(options *PublisherOptions) *Publisher {
	p := &Publisher{client: c, settings: orZero(options), outbox: newOutbox(), done: make(chan struct{})}
	p.settings.MaxBufferedBytes = cmp.Or(p.settings.MaxBufferedBytes, 8*mib)
	p.settings.GiveUpAfter = cmp.Or(p.settings.GiveUpAfter, time.Minute)
	ctx, stop := context.WithCancelCause(c.life)
	p.stop = stop
	p.patience = time.AfterFunc(time.Hour, p.giveUp)
	p.patience.Stop()
	go p.run(ctx)
	return p
}

// Publish queues the event and returns its index, from 0. It waits only while the buffer is full. The event is
// copied, so the caller may change it afterwards.
//
// After the context's error, or an [ErrInvalid] that names a value which cannot be sent, the event is not queued and
// the publisher goes on.
func (p *Publisher) Publish(ctx context.Context, event *Event) (index uint64, err error) {
	if p.settings.SkipUnwanted.rulesOut(event) {
		return p.enqueue(ctx, batch{})
	}
	return p.publish(ctx, false, event)
}

// PublishAtomic is [Publisher.Publish] for events that the hub must accept all or none, up to 16 MiB in all.
// It returns the index of the last.
func (p *Publisher) PublishAtomic(ctx context.Context, events ...*Event) (last uint64, err error) {
	if len(events) == 0 {
		return 0, invalidf("there are no events to publish")
	}
	return p.publish(ctx, true, events...)
}

var scratches = sync.Pool{New: func() any { return new([]byte) }}

func (p *Publisher) publish(ctx context.Context, atomic bool, events ...*Event) (uint64, error) {
	scratch := scratches.Get().(*[]byte)
	defer scratches.Put(scratch)
	encoded := (*scratch)[:0]
	for i, event := range events {
		b, start := beginMessage(encoded, tagRequestEvent)
		b, err := appendEvent(b, event)
		if err != nil && atomic {
			return 0, fmt.Errorf("events[%d]: %w", i, err)
		} else if err != nil {
			return 0, err
		}
		encoded = endMessage(b, start)
	}
	if cap(encoded) <= requestBytes {
		*scratch = encoded
	}
	return p.enqueue(ctx, batch{encoded, len(events), atomic})
}

// enqueue takes an empty batch for one skipped event.
func (p *Publisher) enqueue(ctx context.Context, b batch) (uint64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.progress.await(ctx, &p.mu, func() bool {
		return p.stopped != nil || p.closing || p.refusal == nil && p.outbox.hasRoom(len(b.encoded), p.settings.MaxBufferedBytes)
	})
	if err = cmp.Or(err, p.stopped); err != nil {
		return 0, err
	}
	if p.closing {
		return 0, ErrClosed
	}
	if b.events == 0 {
		p.outbox.skip()
		return p.outbox.totals.Published - 1, nil
	}
	if p.outbox.isEmpty() {
		p.renewPatience()
	}
	if p.outbox.push(b) {
		p.work.broadcast()
	}
	return p.outbox.totals.Published - 1, nil
}

// Flush returns once every event that was queued before the call is durable.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.awaitAccepted(ctx, p.outbox.totals.Published)
}

// Durable returns once the event with this index, and all before it, are durable.
func (p *Publisher) Durable(ctx context.Context, index uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if published := p.outbox.totals.Published; index >= published {
		return invalidf("there is no event %d; %d were published", index, published)
	}
	return p.awaitAccepted(ctx, index+1)
}

func (p *Publisher) awaitAccepted(ctx context.Context, count uint64) error {
	err := p.progress.await(ctx, &p.mu, func() bool { return p.outbox.totals.Accepted >= count || p.stopped != nil })
	if p.outbox.totals.Accepted >= count {
		return nil
	}
	return cmp.Or(err, p.stopped)
}

// Totals returns the counts so far.
func (p *Publisher) Totals() Totals {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outbox.totals
}

// Close flushes and stops the publisher. It returns nil only if every event is durable. If ctx ends first, the
// events that still wait are abandoned, and a [*StoppedError] counts them.
func (p *Publisher) Close(ctx context.Context) error {
	p.mu.Lock()
	p.closing = true
	p.progress.broadcast()
	p.mu.Unlock()

	p.stop(cmp.Or(p.Flush(ctx), ErrClosed))
	<-p.done
	return p.Flush(ctx)
}
