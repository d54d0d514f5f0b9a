package main

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// decodeFlag replaces kong's decoders, which read 010 as 8, keep the = of -q=int4, and take a missing value for "".
func decodeFlag(ctx *kong.DecodeContext, target reflect.Value) error {
	token := ctx.Scan.Pop()
	if token.IsEOL() {
		return errors.New("its value is missing")
	}
	text := fmt.Sprint(token.Value)
	if token.Type == kong.ShortFlagTailToken {
		text = strings.TrimPrefix(text, "=")
	}
	switch target.Kind() {
	case reflect.Int:
		n, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("it takes a whole number, not %q", text)
		}
		target.SetInt(int64(n))
	case reflect.Uint64:
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return fmt.Errorf("it takes a whole number from 0 up, not %q", text)
		}
		target.SetUint(n)
	default:
		target.SetString(text)
	}
	return nil
}
