package main

import (
	"cmp"
	"context"
	"errors"

	"changehub"
	"changehub/hubpb"
)

type hub struct {
	client *changehub.Client
	queue  string
}

func openHub(ctx context.Context, address, queue string) (*hub, error) {
	client, err := changehub.Connect(ctx, address, nil)
	if err != nil {
		return nil, err
	}
	subscriber := &hubpb.Subscriber{Name: queue, Subscriptions: []*hubpb.Subscription{{Publisher: queue}}}
	_, err = client.Admin().CreateSubscriber(ctx, &hubpb.CreateSubscriberRequest{Subscriber: subscriber})
	return &hub{client, queue}, err
}

func (r row) copyTo(to changehub.Record) {
	to["CONO"], to["ORNO"], to["ITNO"], to["ITDS"] = r.CONO, r.ORNO, r.ITNO, r.ITDS
	to["STAT"], to["RESP"], to["UNMS"], to["ITGR"] = r.STAT, r.RESP, r.UNMS, r.ITGR
	to["ITTY"], to["CUCD"], to["PUPR"], to["SAPR"] = r.ITTY, r.CUCD, changehub.Decimal(r.PUPR), changehub.Decimal(r.SAPR)
	to["GRWE"], to["RGDT"], to["CHNO"], to["CHID"] = r.GRWE, r.RGDT, r.CHNO, r.CHID
}

func (h *hub) publish(ctx context.Context, events int) error {
	publisher := h.client.NewPublisher(nil)
	// Publish copies the event, so its maps can be filled again.
	event := &changehub.Event{
		Publisher: h.queue, Name: "MITMAS", Operation: changehub.Update, KeyFields: []string{"CONO", "ORNO"},
		Before: changehub.Record{}, After: changehub.Record{},
	}
	for number := range events {
		newRow(number, "10").copyTo(event.Before)
		newRow(number, "20").copyTo(event.After)
		if _, err := publisher.Publish(ctx, event); err != nil {
			return err
		}
	}
	return publisher.Close(ctx)
}

func (h *hub) consume(ctx context.Context, events int, check func(int64) error) error {
	consumer, err := h.client.Attach(ctx, h.queue, nil)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for d, err := range consumer.Deliveries(ctx) {
		if err != nil {
			return err
		}
		if err := check(d.After["ORNO"].(int64)); err != nil {
			return err
		}
		if events--; events == 0 {
			d.Ack()
			break
		}
	}
	if err := consumer.Close(); err != nil {
		return err
	}
	subscriber, err := h.client.Admin().GetSubscriber(ctx, &hubpb.GetSubscriberRequest{Name: h.queue})
	if err == nil && subscriber.GetStatus().GetDepth() > 0 {
		return errors.New("events are left in the journal")
	}
	return err
}

func (h *hub) remove(ctx context.Context) error {
	_, err := h.client.Admin().DeleteSubscriber(ctx, &hubpb.DeleteSubscriberRequest{Name: h.queue, Force: true})
	return cmp.Or(err, h.client.Close())
}
