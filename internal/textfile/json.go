package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
)

// ReadJSON decodes a JSON file into v. Its errors name the file and, where known, the line and key.
// NaN and Infinity, which Python writes bare, are read as strings, so they do harm only in a key that is needed.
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
	if err = json.Unmarshal(data, v); errors.As(err, &syntax) {
		data = quoteNonFinite(data)
		err = json.Unmarshal(data, v)
	}
	switch {
	case err == nil:
		return nil
	case errors.As(err, &syntax):
		where := fmt.Sprintf("%s, line %d", path, lineAt(data, syntax.Offset))
		if key := keyAt(data, int64(len(data))); key != "" {
			where += fmt.Sprintf(", near key %q", key)
		}
		return fmt.Errorf("%s: not valid JSON: %w%s", where, err, hint(data, syntax))
	case errors.As(err, &mismatch):
		return describeMismatch(path, data, mismatch)
	default:
		return fmt.Errorf("%s: %w", path, err)
	}
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

func quoteNonFinite(data []byte) []byte {
	return stringOrNonFinite.ReplaceAllFunc(data, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return fmt.Appendf(nil, "%q", token)
	})
}

// hint names the usual cause of a syntax error.
func hint(data []byte, e *json.SyntaxError) string {
	at := max(e.Offset-1, 0)
	before, last := bytes.TrimSpace(data[:at]), data[at]
	switch {
	case strings.HasPrefix(e.Error(), "unexpected end"):
		return "; it is cut short"
	case last == 0:
		return "; it is binary, or UTF-16 with no byte order mark: save it as UTF-8"
	case last == '<' && len(before) == 0:
		return "; it is a web page: download the raw file"
	case last == '/' || last == '#':
		return "; JSON has no comments"
	case (last == '}' || last == ']') && bytes.HasSuffix(before, []byte(",")):
		return "; remove the comma before it"
	}
	return ""
}

func describeMismatch(path string, data []byte, e *json.UnmarshalTypeError) error {
	problem := fmt.Sprintf("should be %s, not a JSON %s", jsonKind(e.Type), e.Value)
	for _, word := range []string{"NaN", "Infinity", "-Infinity"} {
		if bytes.HasSuffix(data[:min(int(e.Offset), len(data))], fmt.Appendf(nil, "%q", word)) {
			problem = fmt.Sprintf("should be %s, not %s", jsonKind(e.Type), word)
		}
	}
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
