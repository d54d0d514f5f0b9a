package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// ReadJSON decodes a JSON file into v. Its errors name the file and, where known, the line and key.
func ReadJSON(path string, v any) error {
	data, err := read(path)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return fmt.Errorf("%s is empty; it should hold JSON", path)
	}
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return fmt.Errorf("%s is a Git LFS pointer, not JSON; run `git lfs pull` in its folder", path)
	}
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch err := json.Unmarshal(data, v); {
	case err == nil:
		return nil
	case errors.As(err, &syntax):
		where := fmt.Sprintf("%s, line %d", path, lineAt(data, syntax.Offset))
		if key := keyAt(data, int64(len(data))); key != "" {
			where += fmt.Sprintf(", near key %q", key)
		}
		return fmt.Errorf("%s: not valid JSON: %w", where, err)
	case errors.As(err, &mismatch):
		return describeMismatch(path, data, mismatch)
	default:
		return fmt.Errorf("%s: %w", path, err)
	}
}

func describeMismatch(path string, data []byte, e *json.UnmarshalTypeError) error {
	problem := fmt.Sprintf("should be %s, not a JSON %s", jsonKind(e.Type), e.Value)
	key := keyAt(data, e.Offset)
	field := e.Field[strings.LastIndex(e.Field, ".")+1:]
	switch {
	case e.Field == "" && key == "":
		return fmt.Errorf("%s: the content %s", path, problem)
	case !strings.Contains(strings.ToLower(key), strings.ToLower(field)):
		// An error from a field's own UnmarshalJSON counts its offset from that field, so the line is unknown.
		return fmt.Errorf("%s: key %q %s", path, e.Field, problem)
	}
	return fmt.Errorf("%s, line %d: key %q %s", path, lineAt(data, e.Offset), key, problem)
}

// lineAt returns the line of the last byte before offset.
func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:max(0, min(int(offset), len(data))-1)], []byte("\n"))
}

// keyAt returns the dotted path of the keys that are open at offset, or at the first syntax error before it.
func keyAt(data []byte, offset int64) string {
	type level struct {
		object, wantKey bool
		key             string
	}
	stack := []level{{}}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	for dec.InputOffset() < offset {
		token, err := dec.Token()
		if err != nil {
			break
		}
		top := &stack[len(stack)-1]
		switch key, isString := token.(string); {
		case token == json.Delim('}') || token == json.Delim(']'):
			stack = stack[:len(stack)-1]
		case isString && top.wantKey:
			top.key, top.wantKey = key, false
		default:
			top.wantKey = top.object
			if open, ok := token.(json.Delim); ok {
				stack = append(stack, level{object: open == '{', wantKey: open == '{'})
			}
		}
	}
	var keys []string
	for _, l := range stack {
		if l.key != "" {
			keys = append(keys, l.key)
		}
	}
	return strings.Join(keys, ".")
}

// jsonKind names a Go type in the words of someone who edits JSON.
func jsonKind(t reflect.Type) string {
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		return jsonKind(t.Elem())
	case k == reflect.Bool:
		return "true or false"
	case k >= reflect.Int && k <= reflect.Uintptr:
		return "a whole number in range"
	case k == reflect.Float32 || k == reflect.Float64:
		return "a number"
	case k == reflect.String:
		return "a string"
	case k == reflect.Slice || k == reflect.Array:
		return "a list"
	}
	return "an object"
}
