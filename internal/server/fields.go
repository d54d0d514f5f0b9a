package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"unicode/utf8"
)

// fields reads a JSON object field by field, so that any that is left over can be refused. A null is a field left out.
// It keeps the first error, which it shares with the objects inside it.
type fields struct {
	path   string // what comes before a field's name in an error
	values map[string]json.RawMessage
	err    *error
}

func parseBody(data []byte) (*fields, error) {
	f := &fields{err: new(error)}
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &f.values)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, refuse(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v at byte %d", err, syntax.Offset)
	} else if f.values == nil || !utf8.Valid(data) {
		return nil, refuse(http.StatusBadRequest, "invalid_json", "the body must be a JSON object, in UTF-8")
	}
	return f, nil
}

func (f *fields) fail(name, code, format string, args ...any) {
	if *f.err == nil {
		*f.err = badField(f.path+name, code, format, args...)
	}
}

// raw removes a field and returns it, or nil if there is none.
func (f *fields) raw(name string) json.RawMessage {
	value := f.values[name]
	if delete(f.values, name); string(value) == "null" {
		return nil
	}
	return value
}

// require is raw for a field that must be there.
func (f *fields) require(name string) json.RawMessage {
	value := f.raw(name)
	if value == nil {
		f.fail(name, "missing_required_parameter", "is required")
	}
	return value
}

// decode reads the value of a field, if that is not nil, and reports whether it did. Kind says what it must be.
func (f *fields) decode(name string, value json.RawMessage, into any, kind string) bool {
	if value != nil && json.Unmarshal(value, into) != nil {
		f.fail(name, "invalid_type", "must be %s", kind)
		return false
	}
	return value != nil
}

func (f *fields) take(name string, into any, kind string) {
	f.decode(name, f.raw(name), into, kind)
}

func (f *fields) flag(name string) (on bool) {
	f.take(name, &on, "true or false")
	return on
}

// inner returns an object that is inside f.
func (f *fields) inner(name string, value json.RawMessage) *fields {
	in := &fields{path: f.path + name + ".", err: f.err}
	f.decode(name, value, &in.values, "an object")
	return in
}

// number returns a field that is in a range, or else nil.
func number[T int | int64 | float64](f *fields, name string, least, most T) *T {
	var value T
	kind := "a whole number"
	if _, ok := any(value).(float64); ok {
		kind = "a number"
	}
	// A client whose numbers are all floats writes 5 as 5.0.
	raw, float := f.raw(name), 0.0
	if json.Unmarshal(raw, &float) == nil && float64(T(float)) == float && math.Abs(float) < 1<<53 {
		value = T(float)
	} else if !f.decode(name, raw, &value, kind) {
		return nil
	}
	if value < least || value > most {
		f.fail(name, "invalid_value", "must be from %v to %v, not %v", least, most, value)
		return nil
	}
	return &value
}

func or[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}

// unsupported lists fields of OpenAI's that we cannot honour, each with the JSON of the values that ask for nothing.
type unsupported map[string][]string

// finish refuses the fields that were not taken, unless they ask for nothing, and returns the first error.
func (f *fields) finish(known unsupported) error {
	for _, name := range slices.Sorted(maps.Keys(f.values)) {
		value := f.raw(name)
		idle, isKnown := known[name]
		switch {
		case value == nil || slices.ContainsFunc(idle, func(text string) bool { return sameJSON(value, []byte(text)) }):
		case len(idle) > 0:
			f.fail(name, "unsupported_parameter", "is not supported: leave it out, or give %s", idle[0])
		case isKnown:
			f.fail(name, "unsupported_parameter", "is not supported: leave it out")
		default:
			f.fail(name, "unknown_parameter", "is not a field that this server knows")
		}
	}
	return *f.err
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
