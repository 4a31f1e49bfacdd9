package changehub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"changehub/hubpb"
)

const closeTimeout = 30 * time.Second

// ConsumerOptions are the settings of a [Consumer]. Nil means the defaults.
type ConsumerOptions struct {
	// Selectors, such as "shop:orders:CU", create the subscriber if there is none. If there is one, they must be empty
	// or equal to its own. See [ParseSelector].
	Selectors []string
	// Condition is a CEL expression that goes with each of the selectors.
	Condition string

	// Name names this consumer in the subscriber's status.
	Name string
	// MaxInFlight and MaxInFlightBytes bound how far the hub sends ahead. Its defaults are 4,096 and 8 MiB.
	MaxInFlight      uint32
	MaxInFlightBytes uint64
	// MaxExtension is how long the deadline of one handler call is extended. The default is an hour, and a negative
	// value means not at all.
	MaxExtension time.Duration
	// GiveUpAfter bounds the time spent reconnecting. The default is never.
	GiveUpAfter time.Duration
	// OnInterruption is called with the cause each time the stream is lost. It must not block.
	OnInterruption func(error)
}

// A Consumer receives a subscriber's events, at least once each, and reconnects when it loses the hub.
//
// It is safe for concurrent use. Several goroutines that call [Consumer.Handle] share the work of a per-key or
// unordered subscriber, and take turns on an ordered one.
type Consumer struct {
	client   *Client
	settings ConsumerOptions
	attach   *hubpb.Attach
	// life ends when the consumer must stop at once.
	life context.Context
	stop context.CancelCauseFunc
	// untilClosing ends sooner, as soon as Close is called.
	untilClosing context.Context
	beginClosing context.CancelFunc
	done         chan struct{}

	mu      sync.Mutex
	session *session
	// news wakes callers, wishes the receiver, and outgoing the writer of settlements.
	news, wishes, outgoing signal
	running                []*call
	// asking counts the callers that wait for events.
	asking  int
	closing bool
	ended   bool
	err     error
}

// Attach starts a consumer of the subscriber, in one try. Every selected event that is accepted after it returns
// will be in the journal. The context covers only the attaching.
func (c *Client) Attach(ctx context.Context, subscriber string, options *ConsumerOptions) (*Consumer, error) {
	settings := orZero(options)
	settings.MaxExtension = cmp.Or(settings.MaxExtension, time.Hour)
	if settings.Condition != "" && len(settings.Selectors) == 0 {
		return nil, invalidf(`a Condition needs Selectors; give "*" for all events`)
	}
	subscriptions, err := parseSelectors(settings.Selectors, settings.Condition)
	if err != nil {
		return nil, err
	}
	consumer := &Consumer{client: c, settings: settings, done: make(chan struct{})}
	consumer.attach = &hubpb.Attach{
		Subscriber:       subscriber,
		Subscriptions:    subscriptions,
		MaxInFlight:      settings.MaxInFlight,
		MaxInFlightBytes: settings.MaxInFlightBytes,
		Consumer:         settings.Name,
	}
	consumer.life, consumer.stop = context.WithCancelCause(c.life)
	consumer.untilClosing, consumer.beginClosing = context.WithCancel(consumer.life)
	first, err := consumer.open(ctx)
	if err != nil {
		consumer.stop(err)
		return nil, err
	}
	// A reconnection must neither bring back a deleted subscriber nor trip over changed subscriptions.
	consumer.attach.Subscriptions = nil
	consumer.session = first.session
	go consumer.run(first)
	return consumer, nil
}

// Close lets running handlers finish, ends the stream, and returns nil once the settlements are durable. After an
// error, settled events may come again. It waits up to 30 s for the handlers, so do not call it from one, and as
// long again for the hub.
func (c *Consumer) Close() error {
	ctx, cancel := context.WithTimeout(c.client.life, closeTimeout)
	defer cancel()
	c.mu.Lock()
	c.closing = true
	c.news.broadcast()
	c.beginClosing()
	unfinished := c.news.await(ctx, &c.mu, func() bool { return len(c.running) == 0 })
	c.session.end()
	c.outgoing.broadcast()
	c.mu.Unlock()

	tooLate := time.AfterFunc(closeTimeout, func() {
		c.stop(gaveUp(closeTimeout, errors.New("the hub did not confirm the settlements")))
	})
	defer tooLate.Stop()
	<-c.done

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return c.err
	case unfinished != nil:
		return gaveUp(closeTimeout, errors.New("a handler is still running, and its events will come again"))
	case c.session.hasSettled && c.session.lost != nil:
		return fmt.Errorf("the hub did not confirm the settlements: %w", c.session.lost)
	}
	return nil
}
