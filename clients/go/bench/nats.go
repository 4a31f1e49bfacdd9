package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATS gets its fastest settings: a file stream that is not synced before it answers, asynchronous publishing, JSON
// through structs and not maps, and one acknowledgement for many events.
const (
	window   = 4096
	ackEvery = 256
)

type message struct {
	Publisher string   `json:"publisher"`
	Name      string   `json:"name"`
	Operation string   `json:"operation"`
	KeyFields []string `json:"key_fields"`
	Before    row      `json:"before"`
	After     row      `json:"after"`
}

type jet struct {
	js       jetstream.JetStream
	stream   jetstream.Stream
	consumer jetstream.Consumer
	queue    string
}

func openNATS(ctx context.Context, url, queue string) (*jet, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	j := &jet{queue: queue}
	if j.js, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(window)); err != nil {
		return nil, err
	}
	j.stream, err = j.js.CreateStream(ctx, jetstream.StreamConfig{Name: queue, Storage: jetstream.FileStorage})
	if err != nil {
		return nil, err
	}
	j.consumer, err = j.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: queue, AckPolicy: jetstream.AckAllPolicy, MaxAckPending: 4 * window,
	})
	return j, err
}

func (j *jet) publish(ctx context.Context, events int) error {
	patiently := jetstream.WithStallWait(time.Minute)
	for number := range events {
		body, err := json.Marshal(&message{
			j.queue, "MITMAS", "update", []string{"CONO", "ORNO"}, newRow(number, "10"), newRow(number, "20"),
		})
		if err != nil {
			return err
		}
		if _, err := j.js.PublishAsync(j.queue, body, patiently); err != nil {
			return err
		}
	}
	select {
	case <-j.js.PublishAsyncComplete():
	case <-ctx.Done():
	}
	info, err := j.stream.Info(ctx)
	if err == nil && info.State.Msgs != uint64(events) {
		err = fmt.Errorf("the stream has %d of %d events", info.State.Msgs, events)
	}
	return err
}

func (j *jet) consume(ctx context.Context, events int, check func(int64) error) error {
	messages, err := j.consumer.Messages(jetstream.PullMaxMessages(window))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for count := 1; count <= events; count++ {
		received, err := messages.Next()
		if err != nil {
			return err
		}
		var event message
		if err := json.Unmarshal(received.Data(), &event); err != nil {
			return err
		}
		if err = check(event.After.ORNO); err == nil && count == events {
			err = received.DoubleAck(ctx)
		} else if err == nil && count%ackEvery == 0 {
			err = received.Ack()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *jet) remove(ctx context.Context) error {
	defer j.js.Conn().Close()
	return j.js.DeleteStream(ctx, j.queue)
}
