package weights

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// object is a JSON object of settings. All objects of a file share its first fault, and give defaults after it,
// so that a reader runs top to bottom without checks.
type object struct {
	where  string   // the file and the keys that lead here
	keys   []string // in the file's order, on which patterns depend
	values map[string]json.RawMessage
	asked  map[string]bool
	err    *error
}

// newObject returns data's object, whose keys follow where in messages. Null is an empty one.
func newObject(where string, data json.RawMessage, err *error) *object {
	o := &object{where: where, values: map[string]json.RawMessage{}, asked: map[string]bool{}, err: err}
	if len(data) > 0 && json.Unmarshal(data, &o.values) != nil {
		*err = cmp.Or(*err, fmt.Errorf("%s should be a JSON object, not %s", strings.TrimRight(where, ".: "), brief(data)))
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	for _, _ = dec.Token(); len(o.values) > 0 && dec.More(); {
		key, _ := dec.Token()
		if name, ok := key.(string); !ok || dec.Decode(new(json.RawMessage)) != nil {
			break
		} else if string(o.values[name]) != "null" {
			o.keys = append(o.keys, name)
		}
	}
	return o
}

// brief fits a JSON value in a message.
func brief(data json.RawMessage) string {
	var line bytes.Buffer
	if json.Compact(&line, data) != nil || line.Len() == 0 {
		return "missing"
	}
	if text := line.String(); len(text) > 60 {
		return strings.ToValidUTF8(text[:60], "") + "…"
	}
	return line.String()
}

// printable keeps a name from a file on one line.
func printable(name string) string { return strings.Trim(fmt.Sprintf("%q", name), `"`) }

// refuse records that key's value cannot be run, and why.
func (o *object) refuse(key, format string, args ...any) {
	*o.err = cmp.Or(*o.err, fmt.Errorf("%s%s is %s, %s", o.where, printable(key), brief(o.values[key]), fmt.Sprintf(format, args...)))
}

// has reports whether key is there and not null.
func (o *object) has(key string) bool {
	o.asked[key] = true
	return o.values[key] != nil && string(o.values[key]) != "null"
}

// is reports whether key's value starts with the character that marks a kind of JSON value.
func (o *object) is(key string, first byte) bool { return o.has(key) && o.values[key][0] == first }

func get[T any](o *object, key string, otherwise T, kind string) T {
	var value T
	if !o.has(key) {
		return otherwise
	}
	if json.Unmarshal(o.values[key], &value) != nil {
		o.refuse(key, "and should be %s", kind)
		return otherwise
	}
	return value
}

func (o *object) flag(key string, otherwise bool) bool {
	return get(o, key, otherwise, "true or false")
}

func (o *object) number(key string, otherwise int) int {
	return int(get(o, key, int32(otherwise), "a whole number"))
}

func (o *object) texts(key string) []string { return get[[]string](o, key, nil, "a list of strings") }

func (o *object) object(key string) *object {
	o.asked[key] = true
	return newObject(o.where+printable(key)+".", o.values[key], o.err)
}

// word returns key's text in lower case, which must be one of allowed.
func (o *object) word(key, otherwise string, allowed ...string) string {
	return oneOf(o, key, strings.ToLower(get(o, key, otherwise, "a string")), allowed...)
}

// oneOf returns key's value if it is allowed, and otherwise the first that is.
func oneOf[T comparable](o *object, key string, value T, allowed ...T) T {
	if slices.Contains(allowed, value) {
		return value
	}
	names := make([]string, len(allowed))
	for i, a := range allowed {
		names[i] = fmt.Sprint(a)
	}
	list, last := names[0], len(names)-1
	if last > 0 {
		list = strings.Join(names[:last], ", ") + " or " + names[last]
	}
	o.refuse(key, "and only %s can be read", list)
	return allowed[0]
}

// sides returns a block's rows and columns.
func (o *object) sides(key string) (rows, cols int) {
	if pair := get[[]int32](o, key, nil, "two positive sizes"); len(pair) == 2 && pair[0] > 0 && pair[1] > 0 {
		return int(pair[0]), int(pair[1])
	}
	o.refuse(key, "and should be two positive sizes")
	return 1, 1
}

// unsupported refuses each of keys that says anything.
func (o *object) unsupported(keys ...string) {
	for _, key := range keys {
		if o.has(key) && !slices.Contains([]string{"false", "{}", "[]", `""`}, brief(o.values[key])) {
			o.refuse(key, "which is not supported")
		}
	}
}

// rest refuses the keys that nothing asked for, unless they are known to leave the result alone.
func (o *object) rest(harmless ...string) {
	for _, key := range o.keys {
		if !o.asked[key] && !slices.Contains(harmless, key) {
			o.unsupported(key)
		}
	}
}

// pattern compiles an expression of key's that matches from a name's start, as Python's re.match does.
func (o *object) pattern(key, expression string) *regexp2.Regexp {
	re, err := regexp2.Compile(`\A(?:`+strings.ReplaceAll(expression, "(?P<", "(?<")+`)`, regexp2.None)
	if err != nil {
		o.refuse(key, "in which %q is not a regular expression", expression)
		return nil
	}
	re.MatchTimeout = 5 * time.Second // a pattern can backtrack for years
	return re
}
