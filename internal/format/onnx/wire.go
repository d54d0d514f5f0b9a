package onnx

import (
	"errors"
	"math"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

var errWire = errors.New("a field is cut short or has the wrong type")

func numberOf(message reflect.Value, field int) protowire.Number {
	number, _ := strconv.Atoi(message.Type().Field(field).Tag.Get("field"))
	return protowire.Number(number)
}

func isList(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8
}

func wireType(t reflect.Type) protowire.Type {
	switch t.Kind() {
	case reflect.Int, reflect.Int32:
		return protowire.VarintType
	case reflect.Float32:
		return protowire.Fixed32Type
	case reflect.Float64:
		return protowire.Fixed64Type
	case reflect.Pointer:
		return wireType(t.Elem())
	}
	return protowire.BytesType
}

// decode fills a struct of schema.go, skipping the fields that it lacks. Its bytes share data's memory.
func decode(data []byte, message reflect.Value) error {
	fields := map[protowire.Number]reflect.Value{}
	for i := range message.NumField() {
		fields[numberOf(message, i)] = message.Field(i)
	}
	for len(data) > 0 {
		number, wire, size := protowire.ConsumeField(data)
		if size < 0 {
			return errWire
		}
		if field, ok := fields[number]; ok {
			_, _, tag := protowire.ConsumeTag(data)
			if err := decodeField(data[tag:size], wire, field); err != nil {
				return err
			}
		}
		data = data[size:]
	}
	return nil
}

func decodeField(data []byte, wire protowire.Type, field reflect.Value) (err error) {
	one := field.Type()
	list := isList(one)
	if list {
		one = one.Elem()
	}
	if list && wire == protowire.BytesType && wireType(one) != wire { // packed numbers
		data, _ = protowire.ConsumeBytes(data)
	} else if wire != wireType(one) {
		return errWire
	}
	for len(data) > 0 && err == nil {
		target := field
		if list {
			field.Grow(1)
			field.SetLen(field.Len() + 1)
			target = field.Index(field.Len() - 1)
		}
		data, err = decodeValue(data, target)
	}
	return err
}

func decodeValue(data []byte, v reflect.Value) (rest []byte, err error) {
	var size int
	var bits uint64
	var body []byte
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return decodeValue(data, v.Elem())
	case reflect.Int, reflect.Int32:
		bits, size = protowire.ConsumeVarint(data)
		v.SetInt(int64(bits))
	case reflect.Float32:
		var word uint32
		word, size = protowire.ConsumeFixed32(data)
		v.SetFloat(float64(math.Float32frombits(word)))
	case reflect.Float64:
		bits, size = protowire.ConsumeFixed64(data)
		v.SetFloat(math.Float64frombits(bits))
	case reflect.String:
		body, size = protowire.ConsumeBytes(data)
		v.SetString(string(body))
	case reflect.Slice:
		body, size = protowire.ConsumeBytes(data)
		v.SetBytes(body)
	default:
		body, size = protowire.ConsumeBytes(data)
		err = decode(body, v)
	}
	if size < 0 {
		return nil, errWire
	}
	return data[size:], err
}

// pieces is an encoding that shares the memory of its tensors.
type pieces [][]byte

func (p pieces) size() (bytes int) {
	for _, piece := range p {
		bytes += len(piece)
	}
	return bytes
}

// encode leaves out the fields of a message that are zero.
func encode(message reflect.Value) (out pieces) {
	for i := range message.NumField() {
		switch field, number := message.Field(i), numberOf(message, i); {
		case isList(field.Type()):
			for j := range field.Len() {
				out = out.add(number, field.Index(j))
			}
		case !field.IsZero():
			out = out.add(number, reflect.Indirect(field))
		}
	}
	return out
}

func (p pieces) add(number protowire.Number, v reflect.Value) pieces {
	tag := protowire.AppendTag(nil, number, wireType(v.Type()))
	var body pieces
	switch v.Kind() {
	case reflect.Int, reflect.Int32:
		return append(p, protowire.AppendVarint(tag, uint64(v.Int())))
	case reflect.Float32:
		return append(p, protowire.AppendFixed32(tag, math.Float32bits(float32(v.Float()))))
	case reflect.Float64:
		return append(p, protowire.AppendFixed64(tag, math.Float64bits(v.Float())))
	case reflect.String:
		return append(p, protowire.AppendString(tag, v.String()))
	case reflect.Slice:
		body = pieces{v.Bytes()}
	default:
		body = encode(v)
	}
	return append(append(p, protowire.AppendVarint(tag, uint64(body.size()))), body...)
}
