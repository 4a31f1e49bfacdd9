package changehub

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"changehub/hubpb"
)

// run sends the outbox, on one stream after another, until the publisher stops.
func (p *Publisher) run(ctx context.Context) {
	defer close(p.done)
	cause := p.sendUntilStopped(ctx)
	p.stop(cause)

	p.mu.Lock()
	defer p.mu.Unlock()
	totals := p.outbox.totals
	switch {
	case p.refusal != nil && p.outbox.isEmpty():
		p.stopped = p.refusal
	case errors.Is(cause, ErrClosed) && p.outbox.isEmpty():
		p.stopped = ErrClosed
	default:
		p.stopped = &StoppedError{Accepted: totals.Accepted, Unconfirmed: totals.Published - totals.Accepted, Err: cause}
	}
	p.outbox.cut(0)
	p.patience.Stop()
	p.progress.broadcast()
}

func (p *Publisher) sendUntilStopped(ctx context.Context) error {
	var pause backoff
	for {
		p.mu.Lock()
		_ = p.work.await(ctx, &p.mu, func() bool { return !p.outbox.isEmpty() || p.refusal != nil })
		refused := p.refusal != nil && p.outbox.isEmpty()
		p.mu.Unlock()
		if refused {
			return p.refusal
		}

		trailer, err := p.sendOnStream(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}

		p.mu.Lock()
		idle, first := p.outbox.isEmpty(), p.interruption == nil
		passing := isTransient(err) || len(trailer.Get("changehub-retry")) > 0
		p.outbox.rewind()
		var fatal error
		if !idle && passing {
			p.interruption = err
		} else if !idle {
			fatal = p.adaptTo(err, trailer)
		}
		p.mu.Unlock()

		if fatal != nil {
			return fatal
		}
		if idle || !passing {
			continue
		}
		if first {
			pause = backoff{}
			if p.settings.OnInterruption != nil {
				p.settings.OnInterruption(err)
			}
		}
		if err := pause.sleep(ctx); err != nil {
			return err
		}
	}
}

// sendOnStream returns what ended the stream, or nil once all before a refused event is durable.
func (p *Publisher) sendOnStream(ctx context.Context) (metadata.MD, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.client.Hub().PublishStream(ctx, passThrough)
	if err != nil {
		return nil, fromRPC(err)
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		p.writeRequests(ctx, stream)
	}()
	// The outbox may be rewound only once the writer has let go of it.
	defer func() {
		cancel()
		<-written
	}()
	for {
		response, err := stream.Recv()
		if err != nil {
			return stream.Trailer(), p.client.streamError(err)
		}
		if finished := p.answered(response); finished {
			return nil, nil
		}
	}
}

func (p *Publisher) writeRequests(ctx context.Context, stream grpc.ClientStream) {
	for {
		var request mem.BufferSlice
		p.mu.Lock()
		if p.work.await(ctx, &p.mu, p.outbox.canSend) == nil {
			request = p.outbox.nextRequest()
		}
		p.mu.Unlock()
		// If the stream is gone, its reader learns why.
		if request == nil || stream.SendMsg(request) != nil {
			return
		}
	}
}

func (p *Publisher) answered(response *hubpb.PublishResponse) (finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outbox.answered(response)
	p.interruption = nil
	if p.outbox.isEmpty() {
		p.patience.Stop()
	} else {
		p.renewPatience()
	}
	p.work.broadcast()
	p.progress.broadcast()
	return p.refusal != nil && p.outbox.isEmpty()
}

// adaptTo changes the outbox so that it gets past a refusal of its oldest request, or else returns the error.
func (p *Publisher) adaptTo(err error, trailer metadata.MD) error {
	if len(trailer.Get("changehub-expected-sequence")) > 0 {
		// Every earlier request was answered, so the hub has forgotten this producer.
		if p.outbox.renumber() {
			return nil
		}
		return err
	}
	oldest := p.outbox.oldest()
	blamed := trailer.Get("changehub-event-index")
	code := status.Code(err)
	tooLarge := len(trailer.Get("changehub-split")) > 0 ||
		len(blamed) == 0 && (code == codes.OutOfRange || code == codes.ResourceExhausted)
	position := 0
	switch {
	case tooLarge && oldest.events > 1 && !oldest.atomic:
		// A subscriber's limit may be smaller than a request, whose size was not the caller's choice.
		p.outbox.halveRequests()
		return nil
	case len(blamed) > 0:
		var malformed error
		if position, malformed = strconv.Atoi(blamed[0]); malformed != nil {
			return err
		}
	case !tooLarge:
		return err
	}
	if position < 0 || position >= oldest.events {
		return err
	}

	// The hub refuses a request whole. The events before the bad one are sent again, so that what is accepted does
	// not depend on how the events happened to be batched.
	keep := position
	if oldest.atomic {
		keep = 0
	}
	index := p.outbox.indexAt(position)
	p.refusal = &RefusedError{
		Index:    index,
		Event:    oldest.event(position),
		Reason:   strings.TrimPrefix(err.Error(), fmt.Sprintf("event %d: ", position)),
		Accepted: p.outbox.indexAt(keep),
		Unsent:   p.outbox.totals.Published - index - 1,
		cause:    err,
	}
	p.outbox.cut(keep)
	return nil
}

func (p *Publisher) renewPatience() {
	if p.settings.GiveUpAfter > 0 {
		p.patience.Reset(p.settings.GiveUpAfter)
	}
}

func (p *Publisher) giveUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.outbox.isEmpty() {
		p.stop(gaveUp(p.settings.GiveUpAfter, p.interruption))
	}
}
