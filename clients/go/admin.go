package changehub

import (
	"context"
	"iter"

	"changehub/hubpb"
)

// Subscribers lists every subscriber with its status, fetching pages as the loop needs them. An error is the last item.
func (c *Client) Subscribers(ctx context.Context) iter.Seq2[*hubpb.Subscriber, error] {
	return paged(func(token string) ([]*hubpb.Subscriber, string, error) {
		page, err := c.Admin().ListSubscribers(ctx, &hubpb.ListSubscribersRequest{PageToken: token})
		return page.GetSubscribers(), page.GetNextPageToken(), err
	})
}

// Entries reads a journal, oldest first, without consuming it. A nil filter picks all. An error is the last item.
func (c *Client) Entries(ctx context.Context, subscriber string, filter *hubpb.EntryFilter) iter.Seq2[*hubpb.Entry, error] {
	return paged(func(token string) ([]*hubpb.Entry, string, error) {
		request := &hubpb.SearchJournalRequest{Subscriber: subscriber, Filter: filter, PageToken: token}
		page, err := c.Admin().SearchJournal(ctx, request)
		return page.GetEntries(), page.GetNextPageToken(), err
	})
}

func paged[T any](fetch func(token string) (items []*T, next string, err error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for token := ""; ; {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}
