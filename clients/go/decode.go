package changehub

import (
	"encoding/json"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/durationpb"
)

// The hub passes on the bytes that a publisher sent, so every encoding that protobuf allows must be read. Where a
// message comes twice, the two are joined, which is protobuf's rule for merging.

// A decoder remembers whether any message that it read was malformed.
type decoder struct{ malformed bool }

func (d *decoder) finish(f *fields) { d.malformed = d.malformed || f.malformed }

// join spares the usual case a call into the runtime.
func join(earlier, message string) string {
	if earlier == "" {
		return message
	}
	return earlier + message
}

// decode fills an empty event. Its strings share the memory of encoded.
func (e *Event) decode(encoded string) error {
	var d decoder
	var when, origin, ttl string
	var hasTime bool
	f := fields{rest: encoded}
	for from := f.rest; f.next(); from = f.rest {
		switch f.tag {
		case tagPublisher:
			e.Publisher = f.text
		case tagName:
			e.Name = f.text
		case tagOperation:
			e.Operation = Operation(f.number)
		case tagBefore:
			e.Before = d.addField(e.Before, &f)
		case tagAfter:
			e.After = d.addField(e.After, &f)
		case tagKeyField:
			e.KeyFields = append(e.KeyFields, f.text)
		case tagID:
			e.ID = f.text
		case tagTime:
			when, hasTime = when+f.text, true
		case tagOrigin:
			origin += f.text
		case tagCompany:
			e.Company = f.text
		case tagDivision:
			e.Division = f.text
		case tagAttribute:
			e.Attributes = d.addAttribute(e.Attributes, f.text)
		case tagPayload:
			e.Payload = []byte(f.text)
		case tagContentType:
			e.ContentType = f.text
		case tagOrderingKey:
			e.OrderingKey = f.text
		case tagPriority:
			e.Priority = uint32(f.number)
		case tagTTL:
			ttl += f.text
		default:
			e.unknown += from[:len(from)-len(f.rest)]
		}
	}
	if hasTime {
		e.Time = d.time(when)
	}
	e.Origin = d.origin(origin)
	seconds, nanos := d.seconds(ttl)
	e.TTL = (&durationpb.Duration{Seconds: seconds, Nanos: nanos}).AsDuration()
	if f.malformed || d.malformed {
		return errMalformed
	}
	return nil
}

// addField adds the entry that at has just read.
func (d *decoder) addField(record Record, at *fields) Record {
	if record == nil {
		count := 1
		for ahead := *at; ahead.next() && ahead.tag == at.tag; {
			count++
		}
		record = make(Record, count)
	}
	var name, value string
	f := fields{rest: at.text}
	for f.next() {
		switch f.tag {
		case tagMapKey:
			name = f.text
		case tagMapValue:
			value = join(value, f.text)
		}
	}
	d.finish(&f)
	record[name] = d.value(value)
	return record
}

func (d *decoder) value(message string) any {
	var last field
	f := fields{rest: message}
	for f.next() {
		switch f.tag {
		case tagTimestamp:
			if last.tag == tagTimestamp {
				f.text = last.text + f.text
			}
			last = f.field
		case tagNull, tagBool, tagInt, tagDouble, tagString, tagBytes, tagDecimal, tagJSON:
			last = f.field
		}
	}
	d.finish(&f)
	switch last.tag {
	case tagNull:
		return nil
	case tagBool:
		return last.number != 0
	case tagInt:
		return protowire.DecodeZigZag(last.number)
	case tagDouble:
		return math.Float64frombits(last.number)
	case tagString:
		return last.text
	case tagBytes:
		return []byte(last.text)
	case tagDecimal:
		return Decimal(last.text)
	case tagTimestamp:
		return d.time(last.text)
	case tagJSON:
		return json.RawMessage(last.text)
	}
	return unknownValue(message)
}

func (d *decoder) addAttribute(attributes map[string]string, entry string) map[string]string {
	var key, value string
	f := fields{rest: entry}
	for f.next() {
		switch f.tag {
		case tagMapKey:
			key = f.text
		case tagMapValue:
			value = f.text
		}
	}
	d.finish(&f)
	if attributes == nil {
		attributes = make(map[string]string)
	}
	attributes[key] = value
	return attributes
}

func (d *decoder) origin(message string) (origin Origin) {
	f := fields{rest: message}
	for f.next() {
		switch f.tag {
		case tagProgram:
			origin.Program = f.text
		case tagInitialProgram:
			origin.InitialProgram = f.text
		case tagUser:
			origin.User = f.text
		case tagTransaction:
			origin.Transaction = f.text
		}
	}
	d.finish(&f)
	return origin
}

func (d *decoder) time(message string) time.Time {
	seconds, nanos := d.seconds(message)
	return time.Unix(seconds, int64(nanos)).UTC()
}

func (d *decoder) seconds(message string) (seconds int64, nanos int32) {
	f := fields{rest: message}
	for f.next() {
		switch f.tag {
		case tagSeconds:
			seconds = int64(f.number)
		case tagNanos:
			nanos = int32(f.number)
		}
	}
	d.finish(&f)
	return seconds, nanos
}

// splitResponse takes a SubscribeResponse apart, and leaves its deliveries encoded.
func splitResponse(response string) (arrivals []arrival, rewound bool, err error) {
	f := fields{rest: response}
	for f.next() {
		switch f.tag {
		case tagDelivery:
			arrivals = append(arrivals, arrival{encoded: f.text, lease: leaseOf(f.text)})
		case tagRewound:
			rewound = f.number != 0
		}
	}
	if f.malformed {
		return nil, false, errMalformed
	}
	return arrivals, rewound, nil
}

func leaseOf(delivery string) (lease uint64) {
	for f := (fields{rest: delivery}); f.next(); {
		if f.tag == tagLease {
			lease = f.number
		}
	}
	return lease
}

func decodeDelivery(encoded string) (*Delivery, error) {
	var d decoder
	var event string
	delivery := new(Delivery)
	f := fields{rest: encoded}
	for f.next() {
		switch f.tag {
		case tagOffset:
			delivery.Offset = f.number
		case tagSequence:
			delivery.Sequence = f.number
		case tagEvent:
			event += f.text
		case tagAttempt:
			delivery.Attempt = uint32(f.number)
		case tagAcceptTime:
			delivery.AcceptTime = d.time(f.text)
		case tagJournal:
			delivery.Journal = f.number
		case tagRequeues:
			delivery.Requeues = uint32(f.number)
		}
	}
	if f.malformed || d.malformed {
		return nil, errMalformed
	}
	// With a copy, a value that the caller keeps holds on to its own event and not to the whole response.
	return delivery, delivery.decode(strings.Clone(event))
}
