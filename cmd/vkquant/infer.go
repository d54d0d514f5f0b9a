package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

type inferCommand struct {
	Model  string `arg:"" help:"${model} ${network}"`
	Input  string `short:"i" required:"" placeholder:"IN" help:"A safetensors file with a network's inputs; or with input_ids [1,T], int64 or int32, and for an encoder optionally token_type_ids."`
	Output string `short:"o" required:"" placeholder:"OUT" help:"The safetensors file for a network's outputs; or for logits [1,T,V], or an encoder's last_hidden_state [1,T,H], f32."`
}

func (c *inferCommand) Run(a *app) error {
	ctx, stop := interruptible()
	defer stop()
	if a.leads() {
		if err := a.checkOutputs([]string{c.Model, c.Input}, &c.Output); err != nil {
			return err
		}
	}
	if isNetwork(c.Model) {
		return c.network(ctx, a)
	}
	ids, types, err := readTypedInputs(c.Input)
	if err != nil {
		return err
	}
	opts := a.options()
	opts.FloatActivations = true
	m, err := model.Load(ctx, c.Model, opts)
	if err != nil {
		return err
	}
	defer m.Close()

	info := m.Info()
	output := safetensors.Tensor{Name: "logits", DType: "F32", Shape: []int{1, len(ids), info.Vocabulary}}
	if m.IsEncoder() {
		output.Name, output.Shape[2] = "last_hidden_state", info.Width
	} else if types != nil {
		return errTokenTypes(c.Input)
	}
	if !a.leads() {
		return forward(ctx, m, ids, types, io.Discard)
	}
	err = safetensors.Stream(c.Output, []safetensors.Tensor{output}, nil, func(_ safetensors.Tensor, w io.Writer) error {
		err := forward(ctx, m, ids, types, w)
		if errors.Is(err, model.ErrTooLong) || slices.Min(ids) < 0 || slices.Max(ids) >= info.Vocabulary {
			return fmt.Errorf("%s: %w", c.Input, err)
		}
		return err
	})
	if err != nil || !a.JSON {
		return err
	}
	return a.printJSON(a.addSizes(map[string]any{"output": c.Output, "shape": output.Shape, "device": info.Device, "scheme": info.Scheme}, info))
}

func (c *inferCommand) network(ctx context.Context, a *app) error {
	var outputs []safetensors.Tensor
	shapes, device := map[string][]int{}, ""
	err := a.withNetwork(ctx, c.Model, &c.Input, nil, func(d *runtime.Device, one *runtime.Case) error {
		results, err := d.Run(ctx, one.Graph, one.Inputs)
		if err != nil {
			return err
		}
		for _, port := range networkOf(one.Graph).Outputs {
			t, err := declared(results[port.Name], port)
			if err != nil {
				return err
			}
			outputs, shapes[port.Name] = append(outputs, t), t.Shape
		}
		device = d.Info().ID
		return nil
	})
	if err == nil && a.leads() {
		err = safetensors.Write(c.Output, outputs, nil)
	}
	if err != nil || !a.JSON {
		return err
	}
	return a.printJSON(map[string]any{"output": c.Output, "shape": outputs[0].Shape, "shapes": shapes, "device": device, "scheme": a.networkScheme()})
}

func forward(ctx context.Context, m *model.Model, ids, types []int, w io.Writer) error {
	write := func(_ int, values []float32) error {
		_, err := w.Write(codec.Bytes(values))
		return err
	}
	if !m.IsEncoder() {
		return m.Logits(ctx, ids, write) // which for a long text outweigh the model, so they go row by row
	}
	states, err := m.HiddenStates(ctx, ids, types)
	if err != nil {
		return err
	}
	return write(0, states)
}

func errTokenTypes(path string) error {
	return fmt.Errorf(`%s has the tensor "token_type_ids", which only infer takes, and only for an encoder`, path)
}

// readInputs returns a file's input_ids. Any other tensor must make no difference to the result.
func readInputs(path string) ([]int, error) {
	ids, types, err := readTypedInputs(path)
	if slices.ContainsFunc(types, func(kind int) bool { return kind != 0 }) {
		return nil, errTokenTypes(path)
	}
	return ids, err
}

// readTypedInputs also returns its token_type_ids, or nil.
func readTypedInputs(path string) (ids, types []int, err error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	t, ok := f.Tensor("input_ids")
	if !ok {
		return nil, nil, fmt.Errorf("%s has no tensor input_ids, only %q", path, f.Names())
	}
	ids = integers(t)
	if len(t.Shape) != 2 || t.Shape[0] != 1 || len(ids) == 0 {
		return nil, nil, fmt.Errorf("%s: input_ids is %s %v, and must be I64 or I32 [1 T]: one sequence of at least one token", path, t.DType, t.Shape)
	}
	for _, name := range f.Names() {
		switch other, _ := f.Tensor(name); name {
		case "input_ids":
		case "token_type_ids":
			if types = integers(other); !slices.Equal(other.Shape, t.Shape) || types == nil {
				return nil, nil, fmt.Errorf("%s: token_type_ids must be I64 or I32 of shape %v", path, t.Shape)
			}
		case "attention_mask":
			mask := integers(other)
			if !slices.Equal(other.Shape, t.Shape) || mask == nil || slices.Min(mask) != 1 || slices.Max(mask) != 1 {
				return nil, nil, fmt.Errorf("%s: attention_mask must be integers of shape %v, all 1: remove any padding from input_ids", path, t.Shape)
			}
		default:
			return nil, nil, fmt.Errorf("%s has the tensor %q, but a model takes only input_ids, attention_mask and, if it is an encoder, token_type_ids", path, name)
		}
	}
	return ids, types, nil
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
