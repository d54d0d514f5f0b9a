package quant

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/tensor"
)

const (
	weightNames = "f32, f16, bf16, fp8, e4m3, e5m2 or int1 to int8"
	optionNames = "tensor, row, group=N, block=N, sym, asym, offset, scale=, act=, act-group=N, embed= and kv="
	// actGroupStep lets kernels treat a run of 32 inputs as having one scale.
	actGroupStep = 32
)

// ParseScheme parses WEIGHTS[,OPTION…] in any letter case. The empty string keeps weights as stored.
// A note in parentheses after WEIGHTS is passed over.
//
//	WEIGHTS                            f32, f16, bf16, e4m3 (or fp8), e5m2, int1 … int8, or stored
//	tensor, row, group=N, block=N      what shares a scale
//	sym, asym, offset                  whether integer codes have nothing, a zero point or a float offset
//	scale=f32|f16|bf16                 the type of the scales
//	act=auto|none|int8|e4m3|e5m2       dynamic quantization of each token's inputs
//	act-group=N                        a scale for each N inputs, N a multiple of 32
//	embed=WEIGHTS                      the embedding table and a tied head
//	kv=f32|f16|e4m3                    the KV cache
func ParseScheme(text string) (Scheme, error) {
	if strings.TrimSpace(text) == "" {
		return Scheme{}, nil
	}
	words := strings.ToLower(text)
	if before, rest, opened := strings.Cut(words, "("); opened && !strings.Contains(before, ",") {
		if _, after, closed := strings.Cut(rest, ")"); closed {
			words = before + after
		}
	}
	s, err := parse(strings.Split(words, ","))
	if err != nil {
		return Scheme{}, fmt.Errorf("scheme %q: %w", text, err)
	}
	return s, nil
}

func parse(words []string) (Scheme, error) {
	var s Scheme
	first := strings.TrimSpace(words[0])
	if s.weights = dtype(first); s.weights == 0 && first != "stored" {
		return s, fmt.Errorf("unknown weight type %q: start with stored, %s", first, weightNames)
	}
	seen := map[string]string{}
	for _, word := range words[1:] {
		if word = strings.TrimSpace(word); word == "" {
			continue
		}
		before := s
		subject, err := s.set(word)
		if err != nil {
			return s, err
		}
		if earlier, ok := seen[subject]; ok && s != before {
			return s, fmt.Errorf("%q and %q both set %s: keep one", earlier, word, subject)
		}
		seen[subject] = word
	}
	return s, s.check()
}

// set applies one option, and returns what it decides so that a contradiction can be caught.
func (s *Scheme) set(word string) (subject string, err error) {
	key, value, hasValue := strings.Cut(word, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	switch {
	case !hasValue && (key == "tensor" || key == "row"):
		s.block, s.hasBlock = tensor.Block{}, true
		if key == "row" {
			s.block.Rows = 1
		}
		return "the granularity", nil
	case key == "group" || key == "block":
		s.block.Cols, err = size(key, value)
		s.block.Rows, s.hasBlock = 1, true
		if key == "block" {
			s.block.Rows = s.block.Cols
		}
		return "the granularity", err
	case !hasValue && slices.Contains(shiftNames(), key):
		s.shift, s.hasShift = tensor.Shift(slices.Index(shiftNames(), key)), true
		return "the symmetry", nil
	case key == "scale":
		s.scale, err = oneOf(key, value, "f32, f16 or bf16", tensor.F32, tensor.F16, tensor.BF16)
	case key == "act" && value == "auto":
		s.act = 0
	case key == "act" && value == "none":
		s.act = tensor.F32
	case key == "act":
		s.act, err = oneOf(key, value, "auto, none, int8, e4m3 or e5m2", tensor.Int8, tensor.E4M3, tensor.E5M2)
	case key == "act-group":
		s.actGroup, err = size(key, value)
	case key == "embed":
		if s.embed = dtype(value); s.embed == 0 {
			err = fmt.Errorf("embed takes %s, not %q", weightNames, value)
		}
	case key == "kv":
		s.kv, err = oneOf(key, value, "f32, f16 or e4m3", tensor.F32, tensor.F16, tensor.E4M3)
	default:
		err = fmt.Errorf("unknown option %q: the options are %s", word, optionNames)
	}
	return key, err
}

func (s *Scheme) check() error {
	quantizesInputs := s.act != 0 && s.act != tensor.F32
	switch {
	case s.weights == 0 && (s.hasBlock || s.hasShift || s.scale != 0):
		return errors.New("stored weights keep their own granularity, symmetry and scale type")
	case s.weights.IsFloat() && (s.hasBlock || s.hasShift || s.scale != 0):
		return fmt.Errorf("%v weights have no scales, so they take no granularity, symmetry or scale type", s.weights)
	case s.weights.IsFloat() && quantizesInputs:
		return fmt.Errorf("act=%v needs int or fp8 weights, not %v", s.act, s.weights)
	case s.weights.IsFloat8() && s.shift != tensor.Symmetric:
		return fmt.Errorf("%v has no zero points or offsets: drop %s", s.weights, shiftNames()[s.shift])
	case s.actGroup != 0 && !quantizesInputs:
		return errors.New("act-group needs act=int8, act=e4m3 or act=e5m2")
	case s.actGroup%actGroupStep != 0:
		return fmt.Errorf("act-group must be a multiple of %d, not %d", actGroupStep, s.actGroup)
	}
	return nil
}

// shiftNames is indexed by tensor.Shift.
func shiftNames() []string { return []string{"sym", "asym", "offset"} }

func dtype(name string) tensor.DType {
	if name == "fp8" {
		return tensor.E4M3
	}
	for d := tensor.Int1; d <= tensor.F32; d++ {
		if d.String() == name {
			return d
		}
	}
	return 0
}

func oneOf(key, value, names string, allowed ...tensor.DType) (tensor.DType, error) {
	for _, d := range allowed {
		if dtype(value) == d {
			return d, nil
		}
	}
	return 0, fmt.Errorf("%s takes %s, not %q", key, names, value)
}

func size(key, value string) (int, error) {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%s takes a positive whole number, as in %[1]s=128, not %q", key, value)
	}
	return int(n), nil
}
