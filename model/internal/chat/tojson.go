package chat

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

const maxJSONDepth = 200

// toJSON is Python's json.dumps, with the arguments that transformers gives the filter.
func toJSON(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	option := func(position int, name string) jinja.Value {
		if position < len(args) {
			return args[position]
		}
		if v, ok := named[name]; ok {
			return v
		}
		return jinja.None()
	}
	w := jsonWriter{ascii: option(1, "ensure_ascii").IsTruthy(), sortKeys: option(4, "sort_keys").IsTruthy(), comma: ", ", colon: ": "}
	if indent := option(2, "indent"); !indent.IsNone() {
		w.multiline, w.comma, w.indent = true, ",", pythonString(indent)
		if indent.IsInt() {
			w.indent = strings.Repeat(" ", int(max(0, indent.AsInt())))
		}
	}
	if separators := option(3, "separators"); !separators.IsNone() {
		if !separators.IsList() || separators.AsList().Len() != 2 {
			return jinja.Undefined(), errors.New("tojson's separators should be two strings")
		}
		w.comma, w.colon = pythonString(separators.AsList().Get(0)), pythonString(separators.AsList().Get(1))
	}
	err := w.value(args[0], 0)
	return jinja.NewString(w.String()), err
}

type jsonWriter struct {
	strings.Builder
	ascii, sortKeys, multiline bool
	indent, comma, colon       string
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case depth > maxJSONDepth:
		return errors.New("tojson was given a value that contains itself")
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsNumber():
		w.WriteString(strings.NewReplacer("inf", "Infinity", "nan", "NaN").Replace(pythonString(v)))
	case v.IsString():
		w.text(v.AsString())
	case v.IsList():
		return w.container("[]", v.AsList().Len(), depth, v.AsList().Get)
	case v.IsDict():
		keys := slices.Clone(v.AsDict().OrderedKeys())
		if w.sortKeys {
			slices.Sort(keys)
		}
		return w.container("{}", len(keys), depth, func(i int) jinja.Value {
			w.text(keys[i])
			w.WriteString(w.colon)
			item, _ := v.AsDict().Get(keys[i])
			return item
		})
	default:
		return fmt.Errorf("tojson cannot write %v", v)
	}
	return nil
}

// container writes n items in brackets. item returns a value, after writing its key if it has one.
func (w *jsonWriter) container(brackets string, n, depth int, item func(int) jinja.Value) error {
	newline := func(depth int) {
		if w.multiline && n > 0 {
			w.WriteString("\n" + strings.Repeat(w.indent, depth))
		}
	}
	w.WriteByte(brackets[0])
	for i := range n {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newline(depth + 1)
		if err := w.value(item(i), depth+1); err != nil {
			return err
		}
	}
	newline(depth)
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) text(s string) {
	w.WriteByte('"')
	for _, r := range s {
		switch short := strings.IndexRune("\"\\\b\f\n\r\t", r); {
		case short >= 0:
			w.WriteString(`\` + `"\bfnrt`[short:short+1])
		case r < ' ' || w.ascii && r > '~':
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

// formatFloat is Python's repr.
func formatFloat(f float64) string {
	if size := math.Abs(f); f != 0 && (size < 1e-4 || size >= 1e16 || math.IsNaN(f)) {
		return strings.ToLower(strings.TrimPrefix(strconv.FormatFloat(f, 'e', -1, 64), "+"))
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
