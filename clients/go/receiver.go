package changehub

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"changehub/hubpb"
)

const (
	defaultAckDeadline = 30 * time.Second
	// gatherTime spaces out settlements under load. Each costs a system call, and makes the hub answer with as few events.
	gatherTime = 2 * time.Millisecond
)

// An attachment is one Subscribe stream.
type attachment struct {
	stream  hubpb.HubService_SubscribeClient
	session *session
	// ctx is the stream's.
	ctx    context.Context
	cancel context.CancelFunc
}

// run reads one stream after another, ahead of the callers. So a rewind or a lost stream takes stale deliveries out
// of the inbox at once, and a busy handler does not hold up the other calls on the connection.
func (c *Consumer) run(first *attachment) {
	defer close(c.done)
	err := c.readUntilStopped(first)
	c.stop(ErrClosed)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended, c.err = true, err
	c.news.broadcast()
}

func (c *Consumer) readUntilStopped(a *attachment) error {
	var pause backoff
	for {
		began := time.Now()
		err := c.read(a)
		lost := c.client.streamError(err)
		c.mu.Lock()
		confirmed := err == io.EOF && a.session.ending
		if !confirmed {
			a.session.lost = lost
		}
		a.session.end()
		closing := c.closing
		c.mu.Unlock()

		switch {
		case confirmed && closing:
			return nil
		case c.life.Err() != nil:
			return context.Cause(c.life)
		case !isTransient(lost):
			return lost
		case !closing && !confirmed && c.settings.OnInterruption != nil:
			c.settings.OnInterruption(lost)
		}
		if time.Since(began) > healthyStream {
			pause = backoff{}
		}
		if a, err = c.reopen(lost, &pause); err != nil && c.life.Err() == nil && c.untilClosing.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		c.mu.Lock()
		if c.session = a.session; c.closing {
			c.session.end()
		}
		c.news.broadcast()
		c.mu.Unlock()
	}
}

// reopen ends early when the consumer closes.
func (c *Consumer) reopen(cause error, pause *backoff) (*attachment, error) {
	// The hub ends the stream of a consumer that hangs. Coming back unasked would use up healthy events' attempts.
	c.mu.Lock()
	_ = c.wishes.await(c.untilClosing, &c.mu, func() bool { return c.asking > 0 && len(c.running) == 0 })
	c.mu.Unlock()

	ctx := c.untilClosing
	if c.settings.GiveUpAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.settings.GiveUpAfter)
		defer cancel()
	}
	for pause.sleep(ctx) == nil {
		a, err := c.open(ctx)
		if err != nil && ctx.Err() != nil {
			break
		}
		if !isTransient(err) {
			return a, err
		}
		cause = err
	}
	return nil, cmp.Or(context.Cause(c.untilClosing), gaveUp(c.settings.GiveUpAfter, cause))
}

// open returns once the hub has confirmed the attachment. The stream outlives ctx.
func (c *Consumer) open(ctx context.Context) (*attachment, error) {
	a := &attachment{session: new(session)}
	a.ctx, a.cancel = context.WithCancel(c.life)
	keep := context.AfterFunc(ctx, a.cancel)
	err := c.handshake(a)
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		a.cancel()
		err = c.client.streamError(err)
		if a.stream != nil && header(a.stream.Trailer(), "changehub-retry") != "" {
			err = refusedForNow{err}
		}
		return nil, err
	}
	return a, nil
}

func (c *Consumer) handshake(a *attachment) (err error) {
	if a.stream, err = c.client.Hub().Subscribe(a.ctx, passThrough); err != nil {
		return err
	}
	// After io.EOF, the answer tells why.
	err = a.stream.Send(&hubpb.SubscribeRequest{Request: &hubpb.SubscribeRequest_Attach{Attach: c.attach}})
	if err != nil && err != io.EOF {
		return invalidf("the subscriber, its selectors or the consumer's name cannot be sent: %v", fromRPC(err))
	}
	if err := c.receive(a); err != nil {
		return err
	}
	headers, _ := a.stream.Header()
	a.session.ordered = cmp.Or(header(headers, "changehub-ordering"), "ordered") == "ordered"
	milliseconds, _ := strconv.ParseUint(header(headers, "changehub-ack-deadline-ms"), 10, 40)
	a.session.deadline = cmp.Or(time.Duration(milliseconds)*time.Millisecond, defaultAckDeadline)
	return nil
}

func header(headers metadata.MD, name string) string {
	return cmp.Or(headers.Get(name)...)
}

// read returns what ended the stream.
func (c *Consumer) read(a *attachment) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer a.cancel()
	helpers.Go(func() { c.writeSettlements(a) })
	helpers.Go(func() { c.extendDeadlines(a) })
	for {
		if err := c.receive(a); err != nil {
			return err
		}
	}
}

func (c *Consumer) receive(a *attachment) error {
	var response string
	if err := a.stream.RecvMsg(&response); err != nil {
		return err
	}
	arrivals, rewound, err := splitResponse(response)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	a.session.receive(arrivals, rewound)
	c.news.broadcast()
	return nil
}

func (c *Consumer) writeSettlements(a *attachment) {
	s := a.session
	gathered := time.AfterFunc(gatherTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		s.gathering = false
		c.outgoing.broadcast()
	})
	defer gathered.Stop()
	for {
		c.mu.Lock()
		err := c.outgoing.await(a.ctx, &c.mu, s.hasOutgoing)
		settlements, ending := s.settlements, s.ending
		if s.settlements, s.gathering = nil, len(s.inbox) > 0; s.gathering {
			gathered.Reset(gatherTime)
		}
		c.mu.Unlock()
		if err != nil {
			return
		}
		for _, settlement := range settlements {
			// If the stream is gone, its reader learns why.
			if a.stream.Send(&hubpb.SubscribeRequest{Request: &hubpb.SubscribeRequest_Settle{Settle: settlement}}) != nil {
				return
			}
		}
		if ending {
			_ = a.stream.CloseSend()
			return
		}
	}
}

func (c *Consumer) extendDeadlines(a *attachment) {
	s := a.session
	// At least once a second, since an operator may shorten the deadline while the stream lasts.
	ticker := time.NewTicker(min(s.deadline/4, time.Second))
	defer ticker.Stop()
	lastWord := time.Now()
	for {
		select {
		case <-a.ctx.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		c.mu.Lock()
		// Only the oldest unsettled delivery has a deadline, and that is the first of some call.
		for _, w := range c.running {
			if w.extendedSince.IsZero() {
				w.extendedSince = now
			}
			if w.session == s && w.holdsLeases() && now.Sub(w.extendedSince) < c.settings.MaxExtension {
				s.extend(w.arrivals[0].lease)
			}
		}
		if s.spoke || len(s.inbox) == 0 {
			s.spoke, lastWord = false, now
		} else if !s.ordered && now.Sub(lastWord) > s.deadline/3 && len(c.running) == 0 {
			// Nobody is taking events. Here no rewind tells of a missed deadline, after which the inbox would hold
			// events that another consumer has gone past, so they are given back before that.
			s.end()
		}
		c.outgoing.broadcast()
		c.mu.Unlock()
	}
}
