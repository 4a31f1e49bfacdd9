package changehub

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"changehub/hubpb"
)

// An Event is something that happened: a record changed, or a program started or stopped.
// Only Publisher, Name and Operation are required.
type Event struct {
	// Publisher is the system that it happened in, such as "M3".
	Publisher string
	// Name is the table or program that it happened to, such as "MITMAS".
	Name      string
	Operation Operation

	// Before and After are the record on either side of the change.
	Before, After Record
	// KeyFields names the primary key's fields, in key order.
	KeyFields []string

	// ID is the publisher's own identifier. The hub does not deliver a recent repeat of Publisher and ID.
	ID string
	// Time is when it happened, by the publisher's clock. The zero time means unknown.
	Time   time.Time
	Origin Origin

	Company, Division string

	// Attributes are free metadata, such as "traceparent".
	Attributes map[string]string
	// Payload is a body that the hub does not look into.
	Payload     []byte
	ContentType string

	// OrderingKey stands in for the name and primary key under per-key ordering.
	OrderingKey string
	// Priority runs from 1, the most urgent, to 9. Zero takes the default.
	Priority uint32
	// TTL is how long after acceptance it is still worth delivering. Zero takes the default.
	TTL time.Duration

	// unknown holds the fields of a newer hub, so that they survive when the event is published again.
	unknown string
}

// An Origin is what caused an event.
type Origin struct {
	Program string
	// InitialProgram started the whole process.
	InitialProgram string
	User           string
	// Transaction is shared by the events of one database transaction.
	Transaction string
}

// An Operation is what happened to a record or a program.
type Operation int32

// The operations, with their letters in a selector.
const (
	Create   = Operation(hubpb.Operation_OPERATION_CREATE)   // C
	Update   = Operation(hubpb.Operation_OPERATION_UPDATE)   // U
	Delete   = Operation(hubpb.Operation_OPERATION_DELETE)   // D
	Start    = Operation(hubpb.Operation_OPERATION_START)    // S: a program started
	Exit     = Operation(hubpb.Operation_OPERATION_EXIT)     // X: a program ended
	Fail     = Operation(hubpb.Operation_OPERATION_FAIL)     // F: a program failed
	Request  = Operation(hubpb.Operation_OPERATION_REQUEST)  // Q
	Response = Operation(hubpb.Operation_OPERATION_RESPONSE) // R
	Load     = Operation(hubpb.Operation_OPERATION_LOAD)     // L: an existing record, read by a backfill
	Truncate = Operation(hubpb.Operation_OPERATION_TRUNCATE) // T: every record of the table was removed
)

// Both are in the order of the operations' numbers, from 1.
const operationLetters = "cudsxfqrlt"

var operationWords = []string{
	"create", "update", "delete", "start", "exit", "fail", "request", "response", "load", "truncate",
}

// String returns the operation's word, such as "create".
func (o Operation) String() string {
	if o < 1 || int(o) > len(operationWords) {
		return fmt.Sprintf("Operation(%d)", int32(o))
	}
	return operationWords[o-1]
}

// Record returns After, or Before for a delete.
func (e *Event) Record() Record {
	if e.Operation == Delete {
		return e.Before
	}
	return e.After
}

// Changed reports whether After has the field, and Before lacks it or differs. Numbers are compared by their value,
// whatever their type or trailing zeros. It agrees with changed() in a condition.
func (e *Event) Changed(field string) bool {
	after, inAfter := e.After[field]
	before, inBefore := e.Before[field]
	return inAfter && !(inBefore && sameValue(before, after))
}

// ChangedFields returns the fields for which [Event.Changed] holds, sorted.
func (e *Event) ChangedFields() []string {
	var changed []string
	for field := range e.After {
		if e.Changed(field) {
			changed = append(changed, field)
		}
	}
	slices.Sort(changed)
	return changed
}

// Proto returns the event as the generated stubs take it.
func (e *Event) Proto() (*hubpb.Event, error) {
	encoded, err := appendEvent(nil, e)
	if err != nil {
		return nil, err
	}
	message := new(hubpb.Event)
	if err := proto.Unmarshal(encoded, message); err != nil {
		return nil, invalidf("%v", err)
	}
	return message, nil
}

// EventFromProto converts an event that came from a generated stub, such as a dead letter.
func EventFromProto(message *hubpb.Event) (*Event, error) {
	encoded, err := proto.Marshal(message)
	if err != nil {
		return nil, invalidf("%v", err)
	}
	event := new(Event)
	if err := event.decode(string(encoded)); err != nil {
		return nil, err
	}
	return event, nil
}
