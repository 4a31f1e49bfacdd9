package changehub

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Kinds of failure, for [errors.Is]. They apply to the calls of [Client.Admin] too.
// An error that came from the hub also works with [status.Code].
var (
	// ErrInvalid is a malformed address, token, selector, value or request.
	ErrInvalid = errors.New("invalid argument")
	// ErrNotFound is a subscriber or spec that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists is a name that is taken.
	ErrExists = errors.New("already exists")
	// ErrPrecondition is a subscriber with other subscriptions, or a risky operation that was not forced.
	ErrPrecondition = errors.New("failed precondition")
	// ErrDenied is a token that is missing, wrong or not allowed to make the call.
	ErrDenied = errors.New("denied")
	// ErrUnreachable is a hub that cannot be reached or is stopping.
	ErrUnreachable = errors.New("hub unreachable")
	// ErrGaveUp is a wait for the hub that lasted longer than allowed.
	ErrGaveUp = errors.New("gave up")
	// ErrClosed is the use of a client, publisher or consumer that was closed.
	ErrClosed = errors.New("already closed")
)

// A RefusedError says that the hub refused an event, and that the publisher has stopped.
type RefusedError struct {
	// Index is what [Publisher.Publish] returned for the event.
	Index uint64
	Event *Event
	// Reason is the hub's cause and remedy.
	Reason string
	// Accepted counts the events that are durable, from the first. It equals Index, unless the refused event came in
	// [Publisher.PublishAtomic] behind others.
	Accepted uint64
	// Unsent counts the events after the refused one. None of them was accepted.
	Unsent uint64

	cause error
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("event %d was refused: %s (the first %d were accepted, the %d after it were not)",
		e.Index, e.Reason, e.Accepted, e.Unsent)
}

func (e *RefusedError) Unwrap() error { return e.cause }

// A StoppedError says that a publisher has stopped for another cause than a refused event.
type StoppedError struct {
	// Accepted counts the events that are durable, from the first.
	Accepted uint64
	// Unconfirmed counts those after them. The hub may have accepted some, from the first on.
	Unconfirmed uint64
	Err         error
}

func (e *StoppedError) Error() string {
	return fmt.Sprintf("publishing stopped with %d events accepted and %d unconfirmed: %v",
		e.Accepted, e.Unconfirmed, e.Err)
}

func (e *StoppedError) Unwrap() error { return e.Err }

// A statusError shows the hub's message without gRPC's prefix, and matches the kinds above.
type statusError struct{ status *status.Status }

func (e *statusError) Error() string {
	if e.status.Message() == "" {
		return "the hub answered " + e.status.Code().String()
	}
	return e.status.Message()
}

func (e *statusError) GRPCStatus() *status.Status { return e.status }

func (e *statusError) Is(target error) bool { return target != nil && target == kinds[e.status.Code()] }

var kinds = map[codes.Code]error{
	codes.InvalidArgument:    ErrInvalid,
	codes.NotFound:           ErrNotFound,
	codes.AlreadyExists:      ErrExists,
	codes.FailedPrecondition: ErrPrecondition,
	codes.Unauthenticated:    ErrDenied,
	codes.PermissionDenied:   ErrDenied,
	codes.Unavailable:        ErrUnreachable,
	codes.Canceled:           context.Canceled,
	codes.DeadlineExceeded:   context.DeadlineExceeded,
}

var errStreamEnded = statusf(codes.Unavailable, "the hub ended the stream")

func statusf(code codes.Code, format string, args ...any) error {
	return &statusError{status.Newf(code, format, args...)}
}

func invalidf(format string, args ...any) error {
	return statusf(codes.InvalidArgument, format, args...)
}

// fromRPC converts the error of a gRPC call.
func fromRPC(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return &statusError{s}
	}
	return err
}

// A refusedForNow is a refusal that came with changehub-retry.
type refusedForNow struct{ error }

func (e refusedForNow) Unwrap() error { return e.error }

// isTransient reports whether the same call may work on a new stream.
func isTransient(err error) bool {
	if errors.As(err, new(refusedForNow)) {
		return true
	}
	s, ok := status.FromError(err)
	switch s.Code() {
	// A stream that is cut off in the middle of a message, or before its trailers, is Internal or Unknown.
	case codes.Unavailable, codes.Aborted, codes.Canceled, codes.DeadlineExceeded, codes.Internal, codes.Unknown:
		return ok
	}
	return false
}

func gaveUp(waited time.Duration, cause error) error {
	if cause == nil {
		cause = errors.New("the hub does not answer")
	}
	return fmt.Errorf("%w after %v without progress: %w", ErrGaveUp, waited, cause)
}
