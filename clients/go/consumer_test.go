package changehub

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"changehub/hubpb"
)

var errFailed = errors.New("failed")

func quickRetries() *hubpb.RetryPolicy {
	return &hubpb.RetryPolicy{MaxAttempts: 100, Wait: durationpb.New(time.Millisecond), MaxWait: durationpb.New(time.Millisecond)}
}

func TestALoopSettlesOnlyWhatItFinished(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s", Retry: quickRetries()})
	h.publish(5, 5)
	consumer := must(h.Attach(h.ctx, "s", nil))
	var seen []string
	loop := func(body func(d *Delivery) (more bool)) {
		for d, err := range consumer.Deliveries(h.ctx) {
			ok(t, err)
			seen = append(seen, fmt.Sprint(numberOf(&d.Event), "/", d.Attempt))
			if !body(d) {
				break
			}
		}
	}
	loop(func(d *Delivery) bool { clear(d.After); return d.Offset < 2 })
	func() {
		defer func() { equal(t, recover(), any("stop")) }()
		loop(func(*Delivery) bool { panic("stop") })
	}()
	loop(func(d *Delivery) bool { d.Ack(); return false })
	loop(func(d *Delivery) bool {
		if d.Offset == 3 && d.Attempt == 1 {
			d.Fail(errFailed)
		}
		return d.Offset < 4
	})
	ok(t, consumer.Close())
	equal(t, seen, []string{"0/1", "1/1", "1/1", "1/1", "2/1", "2/2", "3/1"})
	equal(t, h.journal("s", waiting), []int{3, 4})
}

func TestAPanicIsRetriedAndACancelledCallIsNot(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s", Retry: quickRetries()})
	h.publish(1, 1)
	var attempts []uint32
	for range 2 {
		ctx, stop := context.WithCancel(h.ctx)
		consumer := must(h.Attach(ctx, "s", nil))
		ok(t, consumer.Handle(ctx, func(ctx context.Context, d *Delivery) error {
			if attempts = append(attempts, d.Attempt); d.Attempt == 1 {
				panic("on purpose")
			}
			stop()
			return fmt.Errorf("query: %w", ctx.Err())
		}))
		stop()
		ok(t, consumer.Close())
	}
	equal(t, attempts, []uint32{1, 2, 2})
}

func TestMarksOnAnErrorCombine(t *testing.T) {
	want := outcome{unavailable, "failed", time.Minute}
	equal(t, failedWith(RetryAfter(time.Minute, Unavailable(errFailed))), want)
	equal(t, failedWith(Unavailable(RetryAfter(time.Minute, errFailed))), want)
	equal(t, failedWith(fmt.Errorf("bill: %w", Reject(errFailed))), outcome{rejected, "bill: failed", 0})
	failsWith(t, Reject(errFailed), errFailed, "")
}

func TestManyLongAndMalformedReasonsReachTheHub(t *testing.T) {
	const count = 400
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s", Ordering: hubpb.Ordering_ORDERING_UNORDERED})
	h.publish(count, count)
	consumer := must(h.Attach(h.ctx, "s", nil))
	ctx, stop := context.WithCancel(h.ctx)
	defer stop()
	left := count
	ok(t, consumer.HandleBatch(ctx, count, func(_ context.Context, batch []*Delivery) error {
		for _, d := range batch {
			d.Fail(Reject(errors.New("\xff" + strings.Repeat("é", reasonBytes))))
		}
		if left -= len(batch); left == 0 {
			stop()
		}
		return nil
	}))
	ok(t, consumer.Close())
	equal(t, h.journal("s", dead), upTo(count))
}

func TestGoroutinesKeepThePromisedOrderThroughFailures(t *testing.T) {
	const count, records = 600, 7
	for _, ordering := range []hubpb.Ordering{hubpb.Ordering_ORDERING_ORDERED, hubpb.Ordering_ORDERING_PER_KEY} {
		t.Run(ordering.String(), func(t *testing.T) {
			h, r := startHub(t), seeded(t)
			h.create(&hubpb.Subscriber{Name: "s", Ordering: ordering, Retry: quickRetries()})
			h.publish(count, records)
			consumer := must(h.Attach(h.ctx, "s", nil))
			lanes := map[bool]int{true: 1, false: records}[ordering == hubpb.Ordering_ORDERING_ORDERED]
			var mu sync.Mutex
			done := make([][]int, lanes)
			handler := func(_ context.Context, batch []*Delivery) error {
				time.Sleep(100 * time.Microsecond)
				mu.Lock()
				defer mu.Unlock()
				if r.IntN(10) == 0 {
					return errFailed
				}
				for _, d := range batch {
					number := numberOf(&d.Event)
					if r.IntN(20) > 0 {
						done[number%lanes] = append(done[number%lanes], number)
					} else if d.Fail(errFailed); lanes == 1 {
						break
					}
				}
				return nil
			}
			results := make(chan error)
			for most := range 4 {
				go func() { results <- consumer.HandleBatch(h.ctx, most+1, handler) }()
			}
			h.eventually(func() bool { return h.status("s").Depth == 0 })
			ok(t, consumer.Close())
			for range 4 {
				ok(t, <-results)
			}
			want := make([][]int, lanes)
			for number := range count {
				want[number%lanes] = append(want[number%lanes], number)
			}
			equal(t, done, want)
		})
	}
}

func TestAnIdleConsumerGivesBackWhatItHolds(t *testing.T) {
	h := startHub(t)
	retry := &hubpb.RetryPolicy{AckDeadline: durationpb.New(2 * time.Second)}
	h.create(&hubpb.Subscriber{Name: "s", Ordering: hubpb.Ordering_ORDERING_PER_KEY, Retry: retry})
	h.publish(2, 1)
	idle := must(h.Attach(h.ctx, "s", nil))
	h.eventually(func() bool { return len(h.status("s").Consumers) == 0 })

	for want, consumer := range []*Consumer{must(h.Attach(h.ctx, "s", nil)), idle} {
		for d, err := range consumer.Deliveries(h.ctx) {
			ok(t, err)
			equal(t, numberOf(&d.Event), want)
			d.Ack()
			break
		}
		ok(t, consumer.Close())
	}
	equal(t, h.journal("s", waiting), nil)
}

func TestAHungHandlerLosesItsEventAfterMaxExtension(t *testing.T) {
	h := startHub(t)
	retry := &hubpb.RetryPolicy{MaxAttempts: 1, AckDeadline: durationpb.New(time.Second)}
	h.create(&hubpb.Subscriber{Name: "s", Retry: retry})
	h.publish(1, 1)
	consumer := must(h.Attach(h.ctx, "s", &ConsumerOptions{MaxExtension: time.Millisecond}))
	for _, err := range consumer.Deliveries(h.ctx) {
		ok(t, err)
		h.eventually(func() bool { return h.status("s").DeadLetters == 1 })
		break
	}
	ok(t, consumer.Close())
	equal(t, h.journal("s", dead), upTo(1))
}

func TestALostHubIsReported(t *testing.T) {
	h := startHub(t)
	h.create(&hubpb.Subscriber{Name: "s"})
	h.publish(1, 1)
	settling := must(h.Attach(h.ctx, "s", nil))
	standby := must(h.Attach(h.ctx, "s", &ConsumerOptions{GiveUpAfter: 100 * time.Millisecond}))
	for d, err := range settling.Deliveries(h.ctx) {
		ok(t, err)
		h.kill()
		d.Ack()
		break
	}
	failsWith(t, settling.Close(), ErrUnreachable, "did not confirm")
	failsWith(t, standby.Handle(h.ctx, nil), ErrGaveUp, "")
}
