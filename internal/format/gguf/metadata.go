package gguf

import (
	"fmt"
	"math"
)

// Metadata holds a file's keys. Whatever its stored width, each value is of a type in [Value].
type Metadata map[string]any

// Value is what a key may hold.
type Value interface {
	int64 | float64 | bool | string | []int64 | []float64 | []bool | []string
}

// Get returns a key's value, or absent if there is no such key. Integers serve as floats, and a lone float is finite.
func Get[T Value](m Metadata, key string, absent T) (T, error) {
	stored, ok := m[key]
	if !ok {
		return absent, nil
	}
	value, ok := stored.(T)
	if !ok {
		value, ok = asFloats(stored).(T)
	}
	if !ok {
		return absent, fmt.Errorf("%s should be %s, not %s", key, kindOf(absent), kindOf(stored))
	}
	if f, ok := stored.(float64); ok && (math.IsNaN(f) || math.IsInf(f, 0)) {
		return absent, fmt.Errorf("%s is %v", key, f)
	}
	return value, nil
}

func asFloats(value any) any {
	switch v := value.(type) {
	case int64:
		return float64(v)
	case []int64:
		floats := make([]float64, len(v))
		for i, n := range v {
			floats[i] = float64(n)
		}
		return floats
	}
	return nil
}

func kindOf(value any) string {
	return map[string]string{
		"int64": "an integer", "float64": "a float", "bool": "true or false", "string": "text",
		"[]int64": "a list of integers", "[]float64": "a list of floats", "[]bool": "a list of flags", "[]string": "a list of texts",
	}[fmt.Sprintf("%T", value)]
}

// The stored types of values.
const (
	kindU8 = iota
	kindI8
	kindU16
	kindI16
	kindU32
	kindI32
	kindF32
	kindBool
	kindString
	kindList
	kindU64
	kindI64
	kindF64
)

func (r *reader) value() any {
	kind := r.uint(4)
	list := kind == kindList
	if list {
		kind = r.uint(4)
	}
	switch kind {
	case kindU8, kindU16, kindU32:
		size := 1 << (kind / 2)
		return oneOrList(r, list, size, func() int64 { return int64(r.uint(size)) })
	case kindI8, kindI16, kindI32:
		size := 1 << (kind / 2)
		return oneOrList(r, list, size, func() int64 { return int64(r.uint(size)) << (64 - 8*size) >> (64 - 8*size) })
	case kindU64:
		return oneOrList(r, list, 8, func() int64 { return int64(min(r.uint(8), math.MaxInt64)) })
	case kindI64:
		return oneOrList(r, list, 8, func() int64 { return int64(r.uint(8)) })
	case kindF32:
		return oneOrList(r, list, 4, func() float64 { return float64(math.Float32frombits(uint32(r.uint(4)))) })
	case kindF64:
		return oneOrList(r, list, 8, func() float64 { return math.Float64frombits(r.uint(8)) })
	case kindBool:
		return oneOrList(r, list, 1, func() bool { return r.uint(1) != 0 })
	case kindString:
		return oneOrList(r, list, 8, func() string { return r.string(maxHeader) })
	case kindList:
		r.failf("lists of lists cannot be read")
	default:
		r.failf("damaged: its value has the unknown type %d; %s", kind, remedy)
	}
	return nil
}

func oneOrList[T any](r *reader, list bool, least int, next func() T) any {
	if !list {
		return next()
	}
	values := make([]T, r.count("list entries", maxEntries-r.entries, least))
	r.entries += len(values)
	for i := 0; i < len(values) && r.err == nil; i++ {
		values[i] = next()
	}
	return values
}
