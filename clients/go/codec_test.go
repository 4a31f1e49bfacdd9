package changehub

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"changehub/hubpb"
)

// randomText has lengths on both sides of those at which a length takes another byte.
func randomText(r *rand.Rand) string {
	return strings.Repeat(pick(r, "a", "é", "\x00", "😀"), pick(r, 0, 1, 5, 110+r.IntN(30), 16_370+r.IntN(20)))
}

func randomTime(r *rand.Rand) time.Time {
	return time.Unix(pick(r, firstSecond+1, lastSecond, 0, -1, r.Int64N(1<<32)), pick(r, 0, r.Int64N(1e9))).UTC()
}

// randomValue returns the same value twice: native, and as generated code has it.
func randomValue(r *rand.Rand) (any, *hubpb.Value) {
	text, whole, when := randomText(r), int64(r.Uint64())>>r.IntN(64), randomTime(r)
	switch r.IntN(9) {
	case 0:
		return nil, &hubpb.Value{Kind: &hubpb.Value_NullValue{}}
	case 1:
		return whole > 0, &hubpb.Value{Kind: &hubpb.Value_BoolValue{BoolValue: whole > 0}}
	case 2:
		return whole, &hubpb.Value{Kind: &hubpb.Value_IntValue{IntValue: whole}}
	case 3:
		double := pick(r, 0, math.Inf(-1), r.NormFloat64())
		return double, &hubpb.Value{Kind: &hubpb.Value_DoubleValue{DoubleValue: double}}
	case 4:
		return text, &hubpb.Value{Kind: &hubpb.Value_StringValue{StringValue: text}}
	case 5:
		return []byte(text), &hubpb.Value{Kind: &hubpb.Value_BytesValue{BytesValue: []byte(text)}}
	case 6:
		return Decimal("-1.50E+3"), &hubpb.Value{Kind: &hubpb.Value_DecimalValue{DecimalValue: "-1.50E+3"}}
	case 7:
		return when, &hubpb.Value{Kind: &hubpb.Value_TimestampValue{TimestampValue: timestamppb.New(when)}}
	}
	return json.RawMessage(" [1.0]"), &hubpb.Value{Kind: &hubpb.Value_JsonValue{JsonValue: " [1.0]"}}
}

func randomEvent(r *rand.Rand) (*Event, *hubpb.Event) {
	record := func() (Record, map[string]*hubpb.Value) {
		native, generated := Record{}, map[string]*hubpb.Value{}
		for range 1 + r.IntN(5) {
			name := randomText(r)
			native[name], generated[name] = randomValue(r)
		}
		return native, generated
	}
	text := func() string { return randomText(r) }
	e := &Event{
		Publisher: text(), Name: text(), Operation: Operation(r.IntN(12)), KeyFields: []string{text(), text()},
		ID: text(), Time: randomTime(r), Origin: Origin{text() + "p", text(), text(), text()},
		Company: text(), Division: text(), Attributes: map[string]string{text(): text()}, Payload: []byte(text() + "\xff"),
		ContentType: text(), OrderingKey: text(), Priority: r.Uint32N(10), TTL: time.Duration(r.Uint64() | 1),
	}
	m := &hubpb.Event{
		Publisher: e.Publisher, Name: e.Name, Operation: hubpb.Operation(e.Operation), KeyFields: e.KeyFields,
		Id: e.ID, Time: timestamppb.New(e.Time), Company: e.Company, Division: e.Division, Attributes: e.Attributes,
		Payload: e.Payload, ContentType: e.ContentType, OrderingKey: e.OrderingKey, Priority: e.Priority,
		Ttl: durationpb.New(e.TTL),
		Origin: &hubpb.Origin{
			Program: e.Origin.Program, InitialProgram: e.Origin.InitialProgram,
			User: e.Origin.User, Transaction: e.Origin.Transaction,
		},
	}
	e.Before, m.Before = record()
	e.After, m.After = record()
	return e, m
}

func TestCodecAgreesWithGeneratedCode(t *testing.T) {
	r := seeded(t)
	for range 200 {
		native, generated := randomEvent(r)
		if !proto.Equal(must(native.Proto()), generated) {
			t.Fatal("an event is encoded wrongly")
		}
		if !reflect.DeepEqual(must(EventFromProto(generated)), native) {
			t.Fatal("an event is decoded wrongly")
		}

		// Protobuf reads two messages in a row as one, merged.
		_, other := randomEvent(r)
		other.Ttl = nil
		joined := append(must(proto.Marshal(generated)), must(proto.Marshal(other))...)
		proto.Merge(generated, other)
		var merged Event
		if err := merged.decode(string(joined)); err != nil || !proto.Equal(must(merged.Proto()), generated) {
			t.Fatal("joined events are merged wrongly", err)
		}

		joined[r.IntN(len(joined))] = byte(r.Uint32())
		damaged := joined[:r.IntN(len(joined))]
		if new(Event).decode(string(damaged)) != nil && proto.Unmarshal(damaged, new(hubpb.Event)) == nil {
			t.Fatal("a readable event is refused")
		}
	}
}

func TestNativeTypesHaveEveryFieldOfTheMessages(t *testing.T) {
	for message, fields := range map[proto.Message]int{
		&hubpb.Event{}: 17, &hubpb.Origin{}: 4, &hubpb.Value{}: 9, &hubpb.Delivery{}: 8,
	} {
		if d := message.ProtoReflect().Descriptor(); d.Fields().Len() != fields {
			t.Errorf("%s has changed; bring encode.go and decode.go up to date", d.Name())
		}
	}
}

func TestFieldsOfANewerHubSurvive(t *testing.T) {
	unknown := protowire.AppendFixed32(protowire.AppendTag(appendText(nil, 90<<3|delimited, "new"), 91, protowire.Fixed32Type), 7)
	unknown = protowire.AppendGroup(protowire.AppendTag(unknown, 92, protowire.StartGroupType), 92, []byte{8, 1})
	message := &hubpb.Event{Name: "n", After: map[string]*hubpb.Value{"f": {}}}
	message.ProtoReflect().SetUnknown(unknown)
	message.After["f"].ProtoReflect().SetUnknown(unknown)
	if again := must(must(EventFromProto(message)).Proto()); !proto.Equal(again, message) {
		t.Errorf("got %v", again)
	}
}

func TestOtherTypesArePublishedExactly(t *testing.T) {
	type status string
	for _, c := range []struct{ given, want any }{
		{int8(-3), int64(-3)},
		{uint64(math.MaxInt64), int64(math.MaxInt64)},
		{uint64(math.MaxUint64), Decimal("18446744073709551615")},
		{new(big.Int).Lsh(big.NewInt(-1), 64), Decimal("-18446744073709551616")},
		{big.NewInt(5), int64(5)},
		{json.Number("12"), int64(12)},
		{json.Number("12.50"), Decimal("12.50")},
		{float32(0.5), 0.5},
		{status("open"), "open"},
		{new(Decimal("1.0")), Decimal("1.0")},
		{(*time.Time)(nil), nil},
		{time.Time{}, time.Time{}.UTC()},
		{time.Date(2025, 3, 1, 10, 0, 0, 1, time.FixedZone("", 3600)), time.Date(2025, 3, 1, 9, 0, 0, 1, time.UTC)},
	} {
		event := must(EventFromProto(must((&Event{After: Record{"f": c.given}}).Proto())))
		equal(t, event.After, Record{"f": c.want})
	}
}

func TestWhatCannotBeSentExactlyIsRefused(t *testing.T) {
	var loop any
	loop = &loop
	for _, value := range []any{
		"\xff", Decimal(""), Decimal("1,5"), Decimal("01"), Decimal("1."), Decimal("1e"), json.Number("+1"),
		json.RawMessage(nil), json.RawMessage(`1`), json.RawMessage(`{`), json.RawMessage("[\"\xff\"]"),
		time.Unix(lastSecond+1, 0), map[string]any{}, []int{1}, struct{}{}, big.NewRat(1, 3), complex(1, 1), loop,
	} {
		_, err := (&Event{After: Record{"price": value}}).Proto()
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), `After["price"]`) {
			t.Errorf("%T: %v", value, err)
		}
	}
	for _, event := range []*Event{
		nil, {Name: "\xff"}, {Before: Record{"\xff": 1}}, {KeyFields: []string{"\xff"}}, {Origin: Origin{User: "\xff"}},
		{Attributes: map[string]string{"a": "\xff"}}, {Time: time.Unix(firstSecond-1, 0)},
	} {
		if _, err := appendEvent(nil, event); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: %v", event, err)
		}
	}
}

func TestDecimalKeepsItsDigitsInJSON(t *testing.T) {
	var prices []Decimal
	ok(t, json.Unmarshal([]byte(`[1.50,"2e3"]`), &prices))
	equal(t, string(must(json.Marshal(prices))), `[1.50,2e3]`)
	exact, _ := prices[0].Rat()
	equal(t, exact.String(), "3/2")
	if _, isNumber := Decimal("1/3").Rat(); isNumber {
		t.Error("1/3 is read as a decimal")
	}
}
