package changehub

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// The range of a protobuf timestamp, the years 1 to 9999, in seconds since 1970.
const firstSecond, lastSecond = -62_135_596_800, 253_402_300_799

// These complete a sentence about a field.
var (
	errNotUTF8   = errors.New("is not valid UTF-8; convert it, or send it as []byte")
	errTimeRange = errors.New("is outside the years 1 to 9999; send it as a string")
	errNotJSON   = errors.New("is not a valid JSON array or object; correct it, or send a scalar as its own type")
)

// appendEvent appends an Event message. It refuses what cannot be encoded, and leaves other rules to the hub.
func appendEvent(b []byte, e *Event) ([]byte, error) {
	if e == nil {
		return nil, invalidf("the event is nil")
	}
	w := eventWriter{b: b}
	w.text(tagPublisher, "Publisher", e.Publisher)
	w.text(tagName, "Name", e.Name)
	w.b = appendNumber(w.b, tagOperation, uint64(e.Operation))
	w.record(tagBefore, "Before", e.Before)
	w.record(tagAfter, "After", e.After)
	for _, field := range e.KeyFields {
		w.checkText("KeyFields", field)
		w.b = appendText(w.b, tagKeyField, field)
	}
	w.text(tagID, "ID", e.ID)
	if !e.Time.IsZero() {
		var err error
		if w.b, err = appendTime(w.b, tagTime, e.Time); err != nil {
			return nil, invalidf("Time is outside the years 1 to 9999")
		}
	}
	w.origin(e.Origin)
	w.text(tagCompany, "Company", e.Company)
	w.text(tagDivision, "Division", e.Division)
	for key, value := range e.Attributes {
		var entry int
		w.b, entry = beginMessage(w.b, tagAttribute)
		w.text(tagMapKey, "Attributes", key)
		w.text(tagMapValue, "Attributes", value)
		w.b = endMessage(w.b, entry)
	}
	if len(e.Payload) > 0 {
		w.b = appendText(w.b, tagPayload, e.Payload)
	}
	w.text(tagContentType, "ContentType", e.ContentType)
	w.text(tagOrderingKey, "OrderingKey", e.OrderingKey)
	if e.Priority != 0 {
		w.b = appendNumber(w.b, tagPriority, uint64(e.Priority))
	}
	if e.TTL != 0 {
		w.b = appendSeconds(w.b, tagTTL, int64(e.TTL/time.Second), int64(e.TTL%time.Second))
	}
	return append(w.b, e.unknown...), w.err
}

type eventWriter struct {
	b   []byte
	err error
}

func (w *eventWriter) checkText(what, text string) {
	if !utf8.ValidString(text) {
		w.err = invalidf("%.40q in %s is not valid UTF-8; convert it", text, what)
	}
}

func (w *eventWriter) text(tag uint64, what, text string) {
	if text != "" {
		w.checkText(what, text)
		w.b = appendText(w.b, tag, text)
	}
}

func (w *eventWriter) origin(origin Origin) {
	if origin == (Origin{}) {
		return
	}
	var start int
	w.b, start = beginMessage(w.b, tagOrigin)
	w.text(tagProgram, "Origin", origin.Program)
	w.text(tagInitialProgram, "Origin", origin.InitialProgram)
	w.text(tagUser, "Origin", origin.User)
	w.text(tagTransaction, "Origin", origin.Transaction)
	w.b = endMessage(w.b, start)
}

func (w *eventWriter) record(tag uint64, side string, record Record) {
	for name, value := range record {
		w.checkText(side, name)
		b, entry := beginMessage(w.b, tag)
		b, start := beginMessage(appendText(b, tagMapKey, name), tagMapValue)
		b, err := appendValue(b, value)
		if err != nil {
			w.err = invalidf("%s[%.80q] %v", side, name, err)
			return
		}
		w.b = endMessage(endMessage(b, start), entry)
	}
}

// appendValue appends the contents of a Value message. Its error completes a sentence about the field.
func appendValue(b []byte, value any) ([]byte, error) {
	switch v := value.(type) {
	case nil:
		return appendNumber(b, tagNull, 0), nil
	case bool:
		return appendNumber(b, tagBool, protowire.EncodeBool(v)), nil
	case int:
		return appendNumber(b, tagInt, protowire.EncodeZigZag(int64(v))), nil
	case int64:
		return appendNumber(b, tagInt, protowire.EncodeZigZag(v)), nil
	case float64:
		return binary.LittleEndian.AppendUint64(append(b, byte(tagDouble)), math.Float64bits(v)), nil
	case string:
		if !utf8.ValidString(v) {
			return nil, errNotUTF8
		}
		return appendText(b, tagString, v), nil
	case []byte:
		return appendText(b, tagBytes, v), nil
	case Decimal:
		if !isJSONNumber(string(v)) {
			return nil, fmt.Errorf("is the decimal %.40q, which is not a number; write it as JSON does, "+
				"such as -1299.50", string(v))
		}
		return appendText(b, tagDecimal, v), nil
	case time.Time:
		return appendTime(b, tagTimestamp, v)
	case json.RawMessage:
		if !json.Valid(v) || !utf8.Valid(v) || !bytes.ContainsAny(bytes.TrimSpace(v)[:1], "[{") {
			return nil, errNotJSON
		}
		return appendText(b, tagJSON, v), nil
	case unknownValue:
		return append(b, v...), nil
	}
	value, err := normalize(value)
	if err != nil {
		return nil, err
	}
	return appendValue(b, value)
}

func appendTime(b []byte, tag uint64, t time.Time) ([]byte, error) {
	if t.Unix() < firstSecond || t.Unix() > lastSecond {
		return nil, errTimeRange
	}
	return appendSeconds(b, tag, t.Unix(), int64(t.Nanosecond())), nil
}

// appendSeconds appends a Timestamp or a Duration, which have the same fields.
func appendSeconds(b []byte, tag uint64, seconds, nanos int64) []byte {
	b, start := beginMessage(b, tag)
	b = appendNumber(b, tagSeconds, uint64(seconds))
	if nanos != 0 {
		b = appendNumber(b, tagNanos, uint64(nanos))
	}
	return endMessage(b, start)
}
