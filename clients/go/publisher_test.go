package changehub

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"changehub/hubpb"
)

func TestARefusalSaysExactlyWhatTheHubHas(t *testing.T) {
	h, r := startHub(t), seeded(t)
	for round := range 20 {
		name := fmt.Sprint("s", round)
		h.create(&hubpb.Subscriber{Name: name})
		publisher := h.NewPublisher(&PublisherOptions{
			SkipUnwanted: must(h.WatchInterest(h.ctx, "shop")), MaxBufferedBytes: pick(r, 1000, 0),
		})
		bad, accepted := r.IntN(150), 0
		var want []int
		for next := 0; next < 200; {
			first, group := next, make([]*Event, pick(r, 1, 1, 1, 4))
			for i := range group {
				group[i] = order(next)
				if next == bad {
					group[i].Priority, accepted = 10, first
				} else if r.IntN(3) == 0 {
					group[i].Name = "unwanted"
				}
				next++
			}
			for i, event := range group {
				if next <= bad && event.Name == "orders" {
					want = append(want, first+i)
				}
			}
			var last uint64
			var err error
			if len(group) == 1 {
				last, err = publisher.Publish(h.ctx, group[0])
			} else {
				last, err = publisher.PublishAtomic(h.ctx, group...)
			}
			if err != nil {
				break
			}
			equal(t, int(last), next-1)
		}
		err := publisher.Close(h.ctx)
		failsWith(t, err, ErrInvalid, "priority")
		refused, _ := errors.AsType[*RefusedError](err)
		equal(t, []int{int(refused.Index), numberOf(refused.Event), int(refused.Accepted)}, []int{bad, bad, accepted})
		equal(t, publisher.Totals().Accepted, refused.Accepted)
		equal(t, publisher.Totals().Published, refused.Index+1+refused.Unsent)
		equal(t, h.journal(name, waiting), want)
	}
}

func TestAnAtomicRequestIsNeverSplit(t *testing.T) {
	h := startHub(t)
	limits := &hubpb.JournalLimits{MaxDepth: 2, OnOverflow: hubpb.OverflowAction_OVERFLOW_ACTION_REFUSE}
	h.create(&hubpb.Subscriber{Name: "s", Limits: limits})
	publisher := h.NewPublisher(nil)
	must(publisher.PublishAtomic(h.ctx, order(0), order(1), order(2)))
	if _, refused := errors.AsType[*RefusedError](publisher.Flush(h.ctx)); !refused {
		t.Fatal(publisher.Flush(h.ctx))
	}
	equal(t, h.journal("s", waiting), nil)
}

func TestAnEventOverTheLimitOfARequestIsNamed(t *testing.T) {
	h := startHub(t)
	publisher, huge := h.NewPublisher(nil), order(1)
	huge.Payload = make([]byte, 17*mib)
	must(publisher.Publish(h.ctx, order(0)))
	must(publisher.Publish(h.ctx, huge))
	if refused, _ := errors.AsType[*RefusedError](publisher.Flush(h.ctx)); refused == nil || refused.Index != 1 {
		t.Fatal(publisher.Flush(h.ctx))
	}
	ok(t, publisher.Durable(h.ctx, 0))
}

func TestABadValueDoesNotStopThePublisher(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s"})
	publisher, bad := h.NewPublisher(nil), order(7)
	bad.After["price"] = Decimal("1,5")
	_, err := publisher.PublishAtomic(h.ctx, order(6), bad)
	failsWith(t, err, ErrInvalid, `events[1]: After["price"]`)
	failsWith(t, publisher.Durable(h.ctx, 0), ErrInvalid, "no event 0")
	ok(t, publisher.Durable(h.ctx, must(publisher.Publish(h.ctx, order(0)))))
	equal(t, h.journal("s", waiting), upTo(1))
}

func TestAForgottenProducerGoesOn(t *testing.T) {
	h := startHub(t)
	publisher := h.NewPublisher(nil)
	ok(t, publisher.Durable(h.ctx, must(publisher.Publish(h.ctx, order(9)))))
	h.kill()
	h.data = t.TempDir()
	h.start()
	h.eventually(func() bool {
		_, err := h.Admin().ListEventSpecs(h.ctx, &hubpb.ListEventSpecsRequest{})
		return err == nil
	})
	h.create(&hubpb.Subscriber{Name: "s"})
	must(publisher.Publish(h.ctx, order(0)))
	ok(t, publisher.Close(h.ctx))
	equal(t, h.journal("s", waiting), upTo(1))
}

func TestAPublisherWithoutAHubPushesBackAndGivesUp(t *testing.T) {
	h := startHub(t)
	h.kill()
	interrupted := make(chan error, 10)
	patient := h.NewPublisher(&PublisherOptions{
		MaxBufferedBytes: 1, GiveUpAfter: -1, OnInterruption: func(err error) { interrupted <- err },
	})
	must(patient.Publish(h.ctx, order(0)))
	failsWith(t, <-interrupted, ErrUnreachable, "")
	short, cancel := context.WithTimeout(h.ctx, 50*time.Millisecond)
	defer cancel()
	_, err := patient.Publish(short, order(1))
	failsWith(t, err, context.DeadlineExceeded, "")
	failsWith(t, patient.Close(short), context.DeadlineExceeded, "0 events accepted and 1 unconfirmed")

	hasty := h.NewPublisher(&PublisherOptions{GiveUpAfter: 50 * time.Millisecond})
	must(hasty.Publish(h.ctx, order(0)))
	failsWith(t, hasty.Flush(h.ctx), ErrGaveUp, "1 unconfirmed")
}

func TestGoroutinesShareAPublisherAcrossACrash(t *testing.T) {
	const goroutines, each = 4, 1500
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s"})
	publisher := h.NewPublisher(&PublisherOptions{MaxBufferedBytes: 4096})
	numbers := make([]int, goroutines*each)
	var all sync.WaitGroup
	for goroutine := range goroutines {
		all.Go(func() {
			for i := range each {
				numbers[must(publisher.Publish(h.ctx, order(goroutine*each+i)))] = goroutine*each + i
			}
		})
	}
	h.eventually(func() bool { return publisher.Totals().Accepted > 0 })
	h.kill()
	h.start()
	all.Wait()
	ok(t, publisher.Close(h.ctx))
	equal(t, h.journal("s", waiting), numbers)
}
