package chat

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

const (
	ownPrefix     = "vkquant_" // of the functions that only a rewritten template calls
	maxMacroDepth = 200        // Go cannot recover from a stack overflow
	maxRange      = 100_000    // as in Jinja's sandbox
)

// functions returns the callables of one rendering.
func functions(now func() time.Time) map[string]jinja.Value {
	values := map[string]jinja.Value{}
	define := func(name string, minArgs int, f func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error)) {
		values[name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			if len(args) < minArgs {
				return jinja.Undefined(), fmt.Errorf("%s needs an argument", name)
			}
			return f(args, named)
		})
	}
	depth := 0
	for name, step := range map[string]int{"enter": 1, "leave": -1} {
		define(ownPrefix+name, 0, func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			if depth += step; depth > maxMacroDepth {
				return jinja.Undefined(), errors.New("its macros call each other without end")
			}
			return jinja.NewString(""), nil
		})
	}
	define(ownPrefix+"string", 1, func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		return jinja.NewString(pythonString(args[0])), nil
	})
	define("strftime_now", 1, func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		text, err := strftime(now(), pythonString(args[0]))
		return jinja.NewString(text), err
	})
	define(ownPrefix+"tojson", 1, toJSON)
	define("range", 1, boundedRange)
	return values
}

// pythonString is str(v). The engine would print None as nothing and 1.0 as 1.
func pythonString(v jinja.Value) string {
	switch {
	case v.IsUndefined():
		return ""
	case v.IsString():
		return v.AsString()
	case v.IsFloat():
		return formatFloat(v.AsFloat())
	}
	return v.String()
}

func boundedRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	bounds := [3]int64{0, 0, 1} // start, stop, step
	for i, arg := range args {
		if !arg.IsInt() || i >= len(bounds) {
			return jinja.Undefined(), errors.New("range takes up to three whole numbers")
		}
		bounds[i] = arg.AsInt()
	}
	start, stop, step := bounds[0], bounds[1], bounds[2]
	if len(args) == 1 {
		start, stop = 0, start
	}
	var items []jinja.Value
	for i := start; step >= 0 && i < stop || step <= 0 && i > stop; i += step {
		if items = append(items, jinja.NewInt(i)); len(items) > maxRange {
			return jinja.Undefined(), fmt.Errorf("a range has over %d items", maxRange)
		}
	}
	return jinja.NewList(items), nil
}

// strftime formats each directive on its own, since a Go layout would also read digits and names in the text.
func strftime(t time.Time, format string) (string, error) {
	layouts := map[string]string{
		"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2", "j": "002",
		"A": "Monday", "a": "Mon", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "%": "%",
		"F": time.DateOnly, "T": time.TimeOnly, "X": time.TimeOnly, "D": "01/02/06", "x": "01/02/06", "R": "15:04", "c": time.ANSIC,
		"Z": "", "z": "", // transformers' time has no zone
	}
	var out strings.Builder
	for {
		text, rest, found := strings.Cut(format, "%")
		out.WriteString(text)
		if !found {
			return out.String(), nil
		}
		directive := rest[:min(len(rest), len(rest)-len(strings.TrimPrefix(rest, "-"))+1)]
		layout, ok := layouts[directive]
		if !ok {
			return "", fmt.Errorf("strftime_now does not support %%%s", directive)
		}
		out.WriteString(t.Format(layout))
		format = rest[len(directive):]
	}
}
