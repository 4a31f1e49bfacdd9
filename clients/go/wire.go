package changehub

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Events go between native values and protobuf's encoding directly, because the generated types cost three
// allocations for each field. The tests hold this code against the generated code.

// A tag is a field's number and its wire type.
const (
	varint    = uint64(protowire.VarintType)
	fixed64   = uint64(protowire.Fixed64Type)
	delimited = uint64(protowire.BytesType)

	tagPublisher   = 1<<3 | delimited
	tagName        = 2<<3 | delimited
	tagOperation   = 3<<3 | varint
	tagBefore      = 4<<3 | delimited
	tagAfter       = 5<<3 | delimited
	tagKeyField    = 6<<3 | delimited
	tagID          = 7<<3 | delimited
	tagTime        = 8<<3 | delimited
	tagOrigin      = 9<<3 | delimited
	tagCompany     = 10<<3 | delimited
	tagDivision    = 11<<3 | delimited
	tagAttribute   = 12<<3 | delimited
	tagPayload     = 13<<3 | delimited
	tagContentType = 14<<3 | delimited
	tagOrderingKey = 15<<3 | delimited
	tagPriority    = 16<<3 | varint
	tagTTL         = 17<<3 | delimited

	tagProgram        = 1<<3 | delimited
	tagInitialProgram = 2<<3 | delimited
	tagUser           = 3<<3 | delimited
	tagTransaction    = 4<<3 | delimited

	tagNull      = 1<<3 | varint
	tagBool      = 2<<3 | varint
	tagInt       = 3<<3 | varint
	tagDouble    = 4<<3 | fixed64
	tagString    = 5<<3 | delimited
	tagBytes     = 6<<3 | delimited
	tagDecimal   = 7<<3 | delimited
	tagTimestamp = 8<<3 | delimited
	tagJSON      = 9<<3 | delimited

	tagMapKey   = 1<<3 | delimited
	tagMapValue = 2<<3 | delimited
	tagSeconds  = 1<<3 | varint
	tagNanos    = 2<<3 | varint

	tagRequestEvent     = 1<<3 | delimited
	tagProducerID       = 2<<3 | delimited
	tagProducerSequence = 3<<3 | varint

	tagDelivery = 1<<3 | delimited
	tagRewound  = 2<<3 | varint

	tagOffset     = 1<<3 | varint
	tagSequence   = 2<<3 | varint
	tagEvent      = 3<<3 | delimited
	tagAttempt    = 4<<3 | varint
	tagAcceptTime = 5<<3 | delimited
	tagLease      = 6<<3 | varint
	tagJournal    = 7<<3 | fixed64
	tagRequeues   = 8<<3 | varint
)

var errMalformed = errors.New("the hub sent a malformed message")

func appendNumber(b []byte, tag, number uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, tag), number)
}

func appendText[T ~string | ~[]byte](b []byte, tag uint64, text T) []byte {
	return append(appendNumber(b, tag, uint64(len(text))), text...)
}

// beginMessage leaves one byte for a length, which endMessage fills in and widens if it must.
func beginMessage(b []byte, tag uint64) (_ []byte, start int) {
	b = append(binary.AppendUvarint(b, tag), 0)
	return b, len(b)
}

func endMessage(b []byte, start int) []byte {
	length := len(b) - start
	if wider := protowire.SizeVarint(uint64(length)) - 1; wider > 0 {
		b = append(b, make([]byte, wider)...)
		copy(b[start+wider:], b[start:start+length])
	}
	binary.PutUvarint(b[start-1:], uint64(length))
	return b
}

// fields walks a message. It reads a string, so that text values can share its memory.
type fields struct {
	rest      string
	malformed bool
	field
}

// A field has its value in number or text.
type field struct {
	tag    uint64
	number uint64
	text   string
}

func (f *fields) next() bool {
	if f.rest == "" {
		return false
	}
	// Nearly every field has a tag of one byte and a length of one byte.
	if rest := f.rest; len(rest) >= 2 && uint64(rest[0]&0x87) == delimited && rest[1] < 0x80 && int(rest[1])+2 <= len(rest) {
		end := int(rest[1]) + 2
		f.tag, f.text, f.rest = uint64(rest[0]), rest[2:end], rest[end:]
		return true
	}
	f.tag = f.varint()
	switch wireType := protowire.Type(f.tag & 7); wireType {
	case protowire.VarintType:
		f.number = f.varint()
	case protowire.BytesType:
		f.text = f.take(f.varint())
	case protowire.Fixed64Type:
		var bits [8]byte
		copy(bits[:], f.take(8))
		f.number = binary.LittleEndian.Uint64(bits[:])
	case protowire.Fixed32Type:
		f.take(4)
	default:
		// A negative length is an error, which take reports as one that is too long.
		f.take(uint64(protowire.ConsumeFieldValue(protowire.Number(f.tag>>3), wireType, []byte(f.rest))))
	}
	return !f.malformed
}

func (f *fields) varint() uint64 {
	var number uint64
	for i := 0; i < len(f.rest) && i < binary.MaxVarintLen64; i++ {
		number |= uint64(f.rest[i]&0x7f) << (7 * i)
		if f.rest[i] < 0x80 {
			f.rest = f.rest[i+1:]
			return number
		}
	}
	f.rest, f.malformed = "", true
	return 0
}

func (f *fields) take(length uint64) string {
	if length > uint64(len(f.rest)) {
		f.rest, f.malformed = "", true
		return ""
	}
	taken := f.rest[:length]
	f.rest = f.rest[length:]
	return taken
}

// passThrough lets a stream send a mem.BufferSlice and receive into a *string, besides generated messages.
var passThrough = grpc.ForceCodecV2(passThroughCodec{})

type passThroughCodec struct{}

func (passThroughCodec) Name() string { return "proto" }

func (passThroughCodec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case mem.BufferSlice:
		return v, nil
	case proto.Message:
		encoded, err := proto.Marshal(v)
		return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
	}
	return nil, fmt.Errorf("cannot encode a %T", v)
}

func (passThroughCodec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *string:
		var whole strings.Builder
		whole.Grow(data.Len())
		for _, part := range data {
			whole.Write(part.ReadOnlyData())
		}
		*v = whole.String()
		return nil
	case proto.Message:
		return proto.Unmarshal(data.Materialize(), v)
	}
	return fmt.Errorf("cannot decode into a %T", v)
}
