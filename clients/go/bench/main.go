// The benchmark of this client beside NATS JetStream's. It is a module of its own, so that users get no NATS.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// A system has one durable, empty queue.
type system interface {
	// publish returns once all are confirmed.
	publish(ctx context.Context, events int) error
	// consume gives each event's number to check, and returns once the acknowledgements are confirmed.
	consume(ctx context.Context, events int, check func(number int64) error) error
	remove(ctx context.Context) error
}

func main() {
	log.SetFlags(0)
	events := 200_000
	if len(os.Args) == 4 {
		events, _ = strconv.Atoi(os.Args[3])
	}
	if len(os.Args) < 3 || len(os.Args) > 4 || events < 1 {
		log.Print("usage: bench CHANGEHUB_ADDR NATS_URL [EVENTS]")
		os.Exit(2)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	queue := "bench-go-" + strings.ToLower(rand.Text()[:8])

	hub, err := openHub(ctx, os.Args[1], queue)
	if err == nil {
		err = measure(ctx, "changehub", hub, events)
	}
	if err != nil {
		log.Fatal("changehub: ", err)
	}
	nats, err := openNATS(ctx, os.Args[2], queue)
	if err == nil {
		err = measure(ctx, "nats", nats, events)
	}
	if err != nil {
		log.Fatal("nats: ", err)
	}
}

func measure(ctx context.Context, name string, s system, events int) (err error) {
	defer func() { err = errors.Join(err, s.remove(ctx)) }()
	timed := func(work string, do func() error) error {
		runtime.GC()
		began := time.Now()
		if err := do(); err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(map[string]any{
			"language": "go", "system": name, "work": work,
			"events_per_second": int(float64(events) / time.Since(began).Seconds()),
		})
	}
	if err := timed("publish", func() error { return s.publish(ctx, events) }); err != nil {
		return err
	}
	return timed("consume", func() error {
		var next int64
		err := s.consume(ctx, events, func(number int64) error {
			if number != next {
				return fmt.Errorf("got event %d in place of %d", number, next)
			}
			next++
			return nil
		})
		if err == nil && next != int64(events) {
			err = fmt.Errorf("got %d of %d events", next, events)
		}
		return err
	})
}

// A row has 16 fields. Two of them make an event of about 600 bytes.
type row struct {
	CONO int64
	ORNO int64
	ITNO string
	ITDS string
	STAT string
	RESP string
	UNMS string
	ITGR string
	ITTY string
	CUCD string
	PUPR json.Number
	SAPR json.Number
	GRWE float64
	RGDT int64
	CHNO int64
	CHID string
}

func newRow(number int, status string) row {
	return row{
		100, int64(number), "A-100245", "Hex bolt M8x40, zinc plated", status, "BUYER1", "PCS", "FASTENERS", "Z10", "EUR",
		"12.50", "1299.50", 0.125, 20250301, 7, "PLANNER2",
	}
}
