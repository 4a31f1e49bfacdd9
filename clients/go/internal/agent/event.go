package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"strconv"
	"strings"
	"time"

	"changehub"
)

// An event is an event as the suite writes it, with each value as KIND:TEXT.
type event struct {
	Publisher string            `json:"publisher"`
	Name      string            `json:"name"`
	Operation string            `json:"operation"`
	KeyFields []string          `json:"key_fields"`
	Before    map[string]string `json:"before"`
	After     map[string]string `json:"after"`
}

var operations = map[string]changehub.Operation{
	"create": changehub.Create, "update": changehub.Update, "delete": changehub.Delete,
}

func (e event) native() *changehub.Event {
	return &changehub.Event{
		Publisher: e.Publisher, Name: e.Name, Operation: operations[e.Operation], KeyFields: e.KeyFields,
		Before: mapValues(e.Before, nativeValue), After: mapValues(e.After, nativeValue),
	}
}

func written(e *changehub.Event) event {
	return event{
		Publisher: e.Publisher, Name: e.Name, Operation: e.Operation.String(), KeyFields: append([]string{}, e.KeyFields...),
		Before: mapValues(e.Before, writtenValue), After: mapValues(e.After, writtenValue),
	}
}

func mapValues[From, To any](record map[string]From, convert func(From) To) map[string]To {
	converted := make(map[string]To, len(record))
	for field, value := range record {
		converted[field] = convert(value)
	}
	return converted
}

func nativeValue(value string) any {
	switch kind, text, _ := strings.Cut(value, ":"); kind {
	case "null":
		return nil
	case "bool":
		return text == "true"
	case "int":
		return must(strconv.ParseInt(text, 10, 64))
	case "double":
		return math.Float64frombits(must(strconv.ParseUint(text, 16, 64)))
	case "string":
		return text
	case "bytes":
		return must(base64.StdEncoding.DecodeString(text))
	case "decimal":
		return changehub.Decimal(text)
	case "timestamp":
		seconds, nanos, _ := strings.Cut(text, ",")
		return time.Unix(must(strconv.ParseInt(seconds, 10, 64)), must(strconv.ParseInt(nanos, 10, 64)))
	case "json":
		return json.RawMessage(text)
	}
	log.Fatalf("%q is of no known kind", value)
	return nil
}

func writtenValue(value any) string {
	switch v := value.(type) {
	case nil:
		return "null:"
	case bool:
		return fmt.Sprint("bool:", v)
	case int64:
		return fmt.Sprint("int:", v)
	case float64:
		return fmt.Sprintf("double:%016x", math.Float64bits(v))
	case string:
		return "string:" + v
	case []byte:
		return "bytes:" + base64.StdEncoding.EncodeToString(v)
	case changehub.Decimal:
		return "decimal:" + string(v)
	case time.Time:
		return fmt.Sprintf("timestamp:%d,%d", v.Unix(), v.Nanosecond())
	case json.RawMessage:
		return "json:" + string(v)
	}
	return fmt.Sprintf("unexpected:%T", value)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
