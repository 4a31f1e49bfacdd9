package changehub

import (
	"bufio"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"changehub/hubpb"
)

// A testHub is the real binary on loopback, with a client of it.
type testHub struct {
	*Client
	t       *testing.T
	ctx     context.Context
	address string
	data    string
	process *exec.Cmd
}

func startHub(t *testing.T) *testHub {
	if os.Getenv("CHANGEHUB_BIN") == "" {
		t.Skip("set CHANGEHUB_BIN to the path of the changehub binary")
	}
	t.Parallel()
	// The timeout only turns a hang into a failure.
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	h := &testHub{t: t, ctx: ctx, address: "127.0.0.1:0", data: t.TempDir()}
	h.start()
	t.Cleanup(h.kill)
	h.Client = must(Connect(ctx, h.address, nil))
	t.Cleanup(func() { h.Close() })
	return h
}

func (h *testHub) start() {
	h.process = exec.Command(os.Getenv("CHANGEHUB_BIN"), "serve", "--data", h.data, "--listen", h.address)
	stdout := must(h.process.StdoutPipe())
	ok(h.t, h.process.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	ok(h.t, err)
	h.address = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func (h *testHub) kill() {
	_ = h.process.Process.Kill()
	_ = h.process.Wait()
}

// create makes a subscriber to the orders.
func (h *testHub) create(subscriber *hubpb.Subscriber) {
	subscriber.Subscriptions = []*hubpb.Subscription{must(ParseSelector("shop:orders"))}
	_, err := h.Admin().CreateSubscriber(h.ctx, &hubpb.CreateSubscriberRequest{Subscriber: subscriber})
	ok(h.t, err)
}

// publish sends the orders from 0, spread over so many records.
func (h *testHub) publish(count, records int) {
	publisher := h.NewPublisher(nil)
	for number := range count {
		event := order(number)
		event.After["id"] = number % records
		must(publisher.Publish(h.ctx, event))
	}
	ok(h.t, publisher.Close(h.ctx))
}

// journal returns the numbers of the orders in that state.
func (h *testHub) journal(subscriber string, state hubpb.EntryState) (numbers []int) {
	for entry, err := range h.Entries(h.ctx, subscriber, &hubpb.EntryFilter{State: state}) {
		ok(h.t, err)
		numbers = append(numbers, numberOf(must(EventFromProto(entry.Delivery.Event))))
	}
	return numbers
}

func (h *testHub) status(subscriber string) *hubpb.SubscriberStatus {
	return must(h.Admin().GetSubscriber(h.ctx, &hubpb.GetSubscriberRequest{Name: subscriber})).Status
}

func (h *testHub) eventually(holds func() bool) {
	h.t.Helper()
	for !holds() {
		ok(h.t, h.ctx.Err())
		time.Sleep(5 * time.Millisecond)
	}
}

const waiting, dead = hubpb.EntryState_ENTRY_STATE_WAITING, hubpb.EntryState_ENTRY_STATE_DEAD

func order(number int) *Event {
	return &Event{
		Publisher: "shop", Name: "orders", Operation: Create, KeyFields: []string{"id"},
		After: Record{"id": number, "number": number},
	}
}

func numberOf(event *Event) int { return int(event.After["number"].(int64)) }

func upTo(count int) (numbers []int) {
	for number := range count {
		numbers = append(numbers, number)
	}
	return numbers
}

// seeded takes the seed from $SEED, to repeat a failure.
func seeded(t *testing.T) *rand.Rand {
	seed, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Log("SEED", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func failsWith(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q with %q", err, kind, text)
	}
}
