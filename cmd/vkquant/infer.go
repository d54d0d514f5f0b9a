package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/model"
)

type inferCommand struct {
	Model  string `arg:"" help:"${model}"`
	Input  string `short:"i" required:"" placeholder:"IN" help:"A safetensors file with input_ids [1,T], int64 or int32."`
	Output string `short:"o" required:"" placeholder:"OUT" help:"The safetensors file for logits [1,T,V], f32."`
}

func (c *inferCommand) Run(a *app) error {
	ids, err := readInputs(c.Input)
	if err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	opts := a.options()
	opts.FloatActivations = true
	m, err := model.Load(ctx, c.Model, opts)
	if err != nil {
		return err
	}
	defer m.Close()

	info := m.Info()
	shape := []int{1, len(ids), info.Vocabulary}
	// The logits of a long text outweigh the model, so they go to the file row by row.
	logits := []safetensors.Tensor{{Name: "logits", DType: "F32", Shape: shape}}
	err = safetensors.Stream(c.Output, logits, nil, func(_ safetensors.Tensor, w io.Writer) error {
		err := m.Logits(ctx, ids, func(_ int, row []float32) error {
			_, err := w.Write(codec.Bytes(row))
			return err
		})
		if errors.Is(err, model.ErrTooLong) || slices.Min(ids) < 0 || slices.Max(ids) >= info.Vocabulary {
			return fmt.Errorf("%s: %w", c.Input, err)
		}
		return err
	})
	if err != nil || !a.JSON {
		return err
	}
	return a.printJSON(map[string]any{"output": c.Output, "shape": shape, "device": info.Device, "scheme": info.Scheme})
}

// readInputs returns a file's input_ids. Any other tensor must make no difference to the result.
func readInputs(path string) ([]int, error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t, ok := f.Tensor("input_ids")
	if !ok {
		return nil, fmt.Errorf("%s has no tensor input_ids, only %q", path, f.Names())
	}
	ids := integers(t)
	if len(t.Shape) != 2 || t.Shape[0] != 1 || len(ids) == 0 {
		return nil, fmt.Errorf("%s: input_ids is %s %v, and must be I64 or I32 [1 T]: one sequence of at least one token", path, t.DType, t.Shape)
	}
	for _, name := range f.Names() {
		switch other, _ := f.Tensor(name); name {
		case "input_ids":
		case "attention_mask":
			mask := integers(other)
			if !slices.Equal(other.Shape, t.Shape) || mask == nil || slices.Min(mask) != 1 || slices.Max(mask) != 1 {
				return nil, fmt.Errorf("%s: attention_mask must be integers of shape %v, all 1: remove any padding from input_ids", path, t.Shape)
			}
		default:
			return nil, fmt.Errorf("%s has the tensor %q, but a language model takes only input_ids and attention_mask", path, name)
		}
	}
	return ids, nil
}

// integers returns nil for a type that is not one of ids or masks.
func integers(t safetensors.Tensor) []int {
	switch data := slices.Clone(t.Data); { // the copy is aligned
	case t.DType == "I64":
		return widen(codec.View[int64](data))
	case t.DType == "I32":
		return widen(codec.View[int32](data))
	case t.DType == "BOOL" && t.Name == "attention_mask":
		return widen(codec.View[int8](data))
	}
	return nil
}

func widen[T int8 | int32 | int64](values []T) (wide []int) {
	for _, v := range values {
		wide = append(wide, int(v))
	}
	return wide
}
