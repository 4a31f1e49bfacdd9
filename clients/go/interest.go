package changehub

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"changehub/hubpb"
)

// An Interest knows which of one publisher's events some subscriber wants. It is safe for concurrent use.
type Interest struct {
	publisher string
	// current is nil while the hub is out of reach.
	current atomic.Pointer[hubpb.WatchInterestResponse]
}

// WatchInterest returns once it knows what is wanted from the publisher, and follows changes until ctx ends or the
// client is closed. A change takes a moment to arrive, so a new subscriber can miss events that are skipped just
// after it was created. See [PublisherOptions.SkipUnwanted].
func (c *Client) WatchInterest(ctx context.Context, publisher string) (*Interest, error) {
	interest := &Interest{publisher: foldASCII(publisher)}
	open := func() (hubpb.HubService_WatchInterestClient, error) {
		stream, err := c.Hub().WatchInterest(ctx, &hubpb.WatchInterestRequest{Publisher: publisher})
		if err != nil {
			return nil, err
		}
		return stream, interest.receive(stream)
	}
	stream, err := open()
	if err != nil {
		return nil, c.streamError(err)
	}
	go func() {
		var pause backoff
		for {
			for err == nil {
				if err = interest.receive(stream); err == nil {
					pause = backoff{}
				}
			}
			if pause.sleep(c.life) != nil || ctx.Err() != nil {
				return
			}
			stream, err = open()
		}
	}()
	return interest, nil
}

func (i *Interest) receive(stream hubpb.HubService_WatchInterestClient) error {
	response, err := stream.Recv()
	for _, wanted := range response.GetInterests() {
		wanted.Name = foldASCII(wanted.Name)
	}
	i.current.Store(response)
	return err
}

// Wants reports whether such an event is worth publishing. It is true whenever the answer is not known: while the hub
// is out of reach, and after the watch has ended.
func (i *Interest) Wants(name string, operation Operation) bool {
	current := i.current.Load()
	if current == nil {
		return true
	}
	name = foldASCII(name)
	return slices.ContainsFunc(current.Interests, func(wanted *hubpb.Interest) bool {
		return (len(wanted.Operations) == 0 || slices.Contains(wanted.Operations, hubpb.Operation(operation))) &&
			(wanted.Name == "" || matches(wanted.Name, name))
	})
}

// rulesOut is false for an event without a name or operation, so that the hub gets to refuse it.
func (i *Interest) rulesOut(event *Event) bool {
	return i != nil && event != nil && event.Name != "" && event.Operation != 0 &&
		foldASCII(event.Publisher) == i.publisher && !i.Wants(event.Name, event.Operation)
}

// matches reads "*" in the pattern as any run of characters.
func matches(pattern, name string) bool {
	piece, pattern, starred := strings.Cut(pattern, "*")
	name, found := strings.CutPrefix(name, piece)
	if !starred {
		return found && name == ""
	}
	for found {
		if piece, pattern, starred = strings.Cut(pattern, "*"); !starred {
			return strings.HasSuffix(name, piece)
		}
		_, name, found = strings.Cut(name, piece)
	}
	return false
}
