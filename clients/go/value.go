package changehub

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// A Record holds the fields of a row or document. A field that is absent is unknown, which differs from one that is
// nil, meaning null.
//
// A received value is nil, a bool, int64, float64, string, []byte, [Decimal], [time.Time] in UTC, or
// [json.RawMessage] with an array or object.
//
// A published value may also be any other integer, a float32, a [*big.Int], a [json.Number], a type defined on a
// basic one, or a pointer to any of these. A whole number that does not fit an int64 arrives as a Decimal.
// Anything else is refused.
type Record map[string]any

// A Decimal is an exact number with its digits as written, in JSON's syntax, such as "1299.50".
type Decimal string

// Rat returns the number for exact arithmetic. It is false if d is not a number, or has an exponent too large to
// hold in memory.
func (d Decimal) Rat() (*big.Rat, bool) {
	if !isJSONNumber(string(d)) {
		return nil, false
	}
	return new(big.Rat).SetString(string(d))
}

// MarshalJSON writes the digits as a JSON number.
func (d Decimal) MarshalJSON() ([]byte, error) {
	if !isJSONNumber(string(d)) {
		return nil, invalidf("the decimal %.40q is not a number", string(d))
	}
	return []byte(d), nil
}

// UnmarshalJSON reads a JSON number, or a string that holds one, and keeps its digits.
func (d *Decimal) UnmarshalJSON(text []byte) error {
	return json.Unmarshal(text, (*json.Number)(d))
}

// An unknownValue is a Value message of a kind that a newer hub has and this package lacks.
type unknownValue string

// mostPointers ends the walk along a pointer that leads back to itself.
const mostPointers = 8

// normalize returns value as one of the types that are received. Its error completes a sentence about the field.
func normalize(value any) (any, error) {
	for range mostPointers {
		switch v := value.(type) {
		case nil, bool, int64, float64, string, []byte, Decimal, time.Time, json.RawMessage, unknownValue:
			return value, nil
		case json.Number:
			if whole, err := v.Int64(); err == nil && isJSONNumber(string(v)) && v != "-0" {
				return whole, nil
			}
			return Decimal(v), nil
		case big.Int:
			if v.IsInt64() {
				return v.Int64(), nil
			}
			return Decimal(v.String()), nil
		}
		switch v := reflect.ValueOf(value); {
		case v.Kind() == reflect.Pointer && v.IsNil():
			return nil, nil
		case v.Kind() == reflect.Pointer:
			value = v.Elem().Interface()
		default:
			return normalizeBasic(v)
		}
	}
	return nil, fmt.Errorf("is behind %d or more pointers; give the value itself", mostPointers)
}

func normalizeBasic(v reflect.Value) (any, error) {
	switch {
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), nil
	case v.CanUint():
		return Decimal(strconv.FormatUint(v.Uint(), 10)), nil
	case v.CanFloat():
		return v.Float(), nil
	case v.Kind() == reflect.Bool:
		return v.Bool(), nil
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return v.Bytes(), nil
	}
	return nil, fmt.Errorf("is a %s, which cannot be sent exactly; give an array or object as a json.RawMessage, "+
		"and an exact number as a changehub.Decimal", v.Type())
}

func sameValue(a, b any) bool {
	a, errA := normalize(a)
	b, errB := normalize(b)
	if errA != nil || errB != nil {
		return false
	}
	switch a := a.(type) {
	case int64, float64, Decimal:
		return a == b || canonicalNumber(a) == canonicalNumber(b)
	case []byte:
		b, ok := b.([]byte)
		return ok && bytes.Equal(a, b)
	case json.RawMessage:
		b, ok := b.(json.RawMessage)
		return ok && bytes.Equal(a, b)
	case time.Time:
		b, ok := b.(time.Time)
		return ok && a.Equal(b)
	}
	return a == b
}

// canonicalNumber returns the one spelling that equal numbers share, or "" for a value that is not a number.
// A float64 counts as its shortest decimal.
func canonicalNumber(value any) string {
	var text string
	switch v := value.(type) {
	case int64:
		text = strconv.FormatInt(v, 10)
	case float64:
		text = strconv.FormatFloat(v, 'e', -1, 64)
	case Decimal:
		text = string(v)
	default:
		return ""
	}
	if !isJSONNumber(text) {
		return "?" + text
	}
	unsigned := strings.TrimPrefix(text, "-")
	sign := text[:len(text)-len(unsigned)]
	mantissa, exponent := unsigned, int64(0)
	if at := strings.IndexAny(unsigned, "eE"); at >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(unsigned[at+1:], 10, 64); err != nil {
			return "?" + text
		}
		mantissa = unsigned[:at]
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	point := big.NewInt(exponent)
	point.Add(point, big.NewInt(int64(len(digits)-len(fraction))))
	return sign + "0." + strings.TrimRight(digits, "0") + "e" + point.String()
}

func isJSONNumber(text string) bool {
	text = strings.TrimPrefix(text, "-")
	rest, ok := afterDigits(text)
	if !ok || text[0] == '0' && len(text)-len(rest) > 1 {
		return false
	}
	if strings.HasPrefix(rest, ".") {
		rest, ok = afterDigits(rest[1:])
	}
	if ok && rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		rest = rest[1:]
		if rest != "" && (rest[0] == '+' || rest[0] == '-') {
			rest = rest[1:]
		}
		rest, ok = afterDigits(rest)
	}
	return ok && rest == ""
}

func afterDigits(text string) (rest string, found bool) {
	count := 0
	for count < len(text) && '0' <= text[count] && text[count] <= '9' {
		count++
	}
	return text[count:], count > 0
}
