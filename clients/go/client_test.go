package changehub

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"changehub/hubpb"
)

func TestConnectingToAHubThatIsDown(t *testing.T) {
	h := startHub(t)
	h.kill()
	_, err := Connect(h.ctx, h.address, nil)
	failsWith(t, err, ErrUnreachable, "refused")

	short, cancel := context.WithTimeout(h.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = Connect(short, h.address, &Options{WaitForHub: true})
	failsWith(t, err, context.DeadlineExceeded, h.address)

	connected := make(chan error)
	go func(address string) {
		client, err := Connect(h.ctx, address, &Options{WaitForHub: true})
		if err == nil {
			err = client.Close()
		}
		connected <- err
	}(h.address)
	h.start()
	ok(t, <-connected)
}

func TestErrorsHaveKindsAndCodes(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s"})
	_, err := h.Admin().GetSubscriber(h.ctx, &hubpb.GetSubscriberRequest{Name: "nobody"})
	failsWith(t, err, ErrNotFound, "nobody")
	equal(t, status.Code(err), codes.NotFound)
	_, err = h.Attach(h.ctx, "s", &ConsumerOptions{Selectors: []string{"*"}})
	failsWith(t, err, ErrPrecondition, "other subscriptions")
	_, err = h.Attach(h.ctx, "new", &ConsumerOptions{Selectors: []string{"*"}, Condition: "nothing > 1"})
	failsWith(t, err, ErrInvalid, "nothing")
	_, err = h.Attach(h.ctx, "\xff", nil)
	failsWith(t, err, ErrInvalid, "UTF-8")
}

func TestSubscribersAreListed(t *testing.T) {
	h := startHub(t)
	for number := range 3 {
		h.create(&hubpb.Subscriber{Name: fmt.Sprint("s", number)})
	}
	var names []string
	for subscriber, err := range h.Subscribers(h.ctx) {
		ok(t, err)
		names = append(names, subscriber.Name)
	}
	equal(t, names, []string{"s0", "s1", "s2"})
}

func TestClosingTheClientEndsAllThatItStarted(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s"})
	consumer, publisher := must(h.Attach(h.ctx, "s", nil)), h.NewPublisher(nil)
	interest := must(h.WatchInterest(h.ctx, "shop"))
	equal(t, interest.Wants("stock", Create), false)
	ok(t, h.Close())

	failsWith(t, consumer.Handle(h.ctx, nil), ErrClosed, "")
	<-publisher.done
	_, err := publisher.Publish(h.ctx, order(0))
	failsWith(t, err, ErrClosed, "")
	_, err = h.Admin().GetSubscriber(h.ctx, &hubpb.GetSubscriberRequest{Name: "s"})
	failsWith(t, err, ErrClosed, "")
	h.eventually(func() bool { return interest.Wants("stock", Create) })
}
