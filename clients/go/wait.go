package changehub

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	firstWait   = 10 * time.Millisecond
	longestWait = time.Second
	// healthyStream is how long a stream must last for the waits to start small again.
	healthyStream = time.Second
)

// A backoff makes waits that grow between attempts to reach the hub.
type backoff struct{ last time.Duration }

// sleep is jittered, so that a restarted hub's clients do not all come back at once.
func (b *backoff) sleep(ctx context.Context) error {
	b.last = min(max(2*b.last, firstWait), longestWait)
	select {
	case <-time.After(b.last/2 + rand.N(b.last/2)):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// A signal is a condition variable whose waits end with a context. Its methods need the mutex held.
// It costs nothing while nobody waits.
type signal struct{ waiting chan struct{} }

func (s *signal) broadcast() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// await returns once ready holds, or with the context's error.
func (s *signal) await(ctx context.Context, mu *sync.Mutex, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if s.waiting == nil {
			s.waiting = make(chan struct{})
		}
		waiting := s.waiting
		mu.Unlock()
		select {
		case <-waiting:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	return nil
}
