// The agent through which the conformance suite drives this client. Its protocol is in clients/conformance/README.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/status"

	"changehub"
	"changehub/hubpb"
)

type object = map[string]any

type command struct {
	Do                           string
	Server, Token, CA, Cert, Key string
	Name, Publisher, Subscriber  string
	SkipUnwanted                 string `json:"skip_unwanted"`
	Events                       []event
	Batch                        int
	Outcome, Reason              string
}

type agent struct {
	client    *changehub.Client
	publisher *changehub.Publisher
	stop      context.CancelFunc
	returns   chan error

	mu  sync.Mutex
	out *json.Encoder
}

func main() {
	a := &agent{out: json.NewEncoder(os.Stdout), returns: make(chan error, 1)}
	a.out.SetEscapeHTML(false)
	for in := json.NewDecoder(os.Stdin); ; {
		var c command
		if err := in.Decode(&c); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if answer, err := a.do(context.Background(), &c); err != nil {
			a.say(object{"error": describe(err)})
		} else if answer != nil {
			a.say(object{"ok": answer})
		}
	}
}

// do returns nil for a command that has no answer.
func (a *agent) do(ctx context.Context, c *command) (answer object, err error) {
	switch c.Do {
	case "connect":
		options := &changehub.Options{Token: c.Token, CAFile: c.CA, CertFile: c.Cert, KeyFile: c.Key}
		a.client, err = changehub.Connect(ctx, c.Server, options)
	case "create_subscriber":
		subscriber := &hubpb.Subscriber{Name: c.Name, Subscriptions: []*hubpb.Subscription{{Publisher: c.Publisher}}}
		_, err = a.client.Admin().CreateSubscriber(ctx, &hubpb.CreateSubscriberRequest{Subscriber: subscriber})
	case "get_subscriber":
		subscriber, err := a.client.Admin().GetSubscriber(ctx, &hubpb.GetSubscriberRequest{Name: c.Name})
		return object{"depth": subscriber.GetStatus().GetDepth()}, err
	case "publisher":
		var options changehub.PublisherOptions
		if c.SkipUnwanted != "" {
			options.SkipUnwanted, err = a.client.WatchInterest(ctx, c.SkipUnwanted)
		}
		a.publisher = a.client.NewPublisher(&options)
	case "publish":
		for _, given := range c.Events {
			if _, err := a.publisher.Publish(ctx, given.native()); err != nil {
				return nil, err
			}
		}
	case "flush":
		err := a.publisher.Flush(ctx)
		return object{"skipped": a.publisher.Totals().Skipped}, err
	case "consume":
		ctx, a.stop = context.WithCancel(ctx)
		go a.consume(ctx, a.client, c)
		return nil, nil
	case "return":
		a.returns <- handlerError(c.Outcome, errors.New(c.Reason))
		return nil, nil
	case "stop":
		a.stop()
		return nil, nil
	default:
		err = fmt.Errorf("unknown command %q", c.Do)
	}
	return object{}, err
}

func (a *agent) consume(ctx context.Context, client *changehub.Client, c *command) {
	handle := func(_ context.Context, batch []*changehub.Delivery) error {
		var deliveries []object
		for _, d := range batch {
			deliveries = append(deliveries, object{
				"offset": d.Offset, "attempt": d.Attempt, "event": written(&d.Event),
				"changed": append([]string{}, d.ChangedFields()...),
			})
		}
		a.say(object{"handle": deliveries})
		return <-a.returns
	}
	consumer, err := client.Attach(context.WithoutCancel(ctx), c.Subscriber, nil)
	if err == nil {
		if c.Batch > 0 {
			err = consumer.HandleBatch(ctx, c.Batch, handle)
		} else {
			err = consumer.Handle(ctx, func(ctx context.Context, d *changehub.Delivery) error {
				return handle(ctx, []*changehub.Delivery{d})
			})
		}
		err = cmp.Or(err, consumer.Close())
	}
	stopped := object{}
	if err != nil {
		stopped["error"] = describe(err)
	}
	a.say(object{"stopped": stopped})
}

func handlerError(outcome string, reason error) error {
	switch outcome {
	case "ok":
		return nil
	case "reject":
		return changehub.Reject(reason)
	case "unavailable":
		return changehub.Unavailable(reason)
	}
	return reason
}

func describe(err error) object {
	described := object{"message": err.Error()}
	if s, ok := status.FromError(err); ok {
		described["code"] = code.Code(s.Code()).String()
	}
	if refused, ok := errors.AsType[*changehub.RefusedError](err); ok {
		described["index"] = refused.Index
	}
	return described
}

func (a *agent) say(line object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.out.Encode(line); err != nil {
		log.Fatal(err)
	}
}
