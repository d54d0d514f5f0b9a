// Package graphfile stores a graph, its constants and one run's inputs in a safetensors file.
// docs/comparing.md describes the format. Users keep these files, so every version stays readable.
package graphfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// The keys of the file's metadata.
const (
	versionKey = "vkquant_case"
	graphKey   = "graph"
	noteKey    = "note"
)

const version = "1"

// File is what is stored.
type File struct {
	Graph  *ir.Graph
	Inputs map[string]*tensor.Tensor
	Note   string
}

type listing struct {
	Nodes   []record `json:"nodes"`
	Outputs []string `json:"outputs"`
}

// Write replaces path only with a whole new file.
func Write(ctx context.Context, path string, f File) error {
	var list listing
	var tensors []safetensors.Tensor
	for _, n := range f.Graph.Nodes {
		r, value := encode(n), (*tensor.Tensor)(nil)
		var err error
		switch op := n.Op.(type) {
		case ir.Input:
			value = f.Inputs[n.Name]
			_, err = value.Layout()
		case ir.State:
			value = op.Initial
		case ir.Variable:
			value = op.Initial
		case ir.Param:
			value, err = slab.Whole(ctx, op.Source)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
		if value != nil {
			r.Value = &stored{Format: Spell(value.Format), Shape: value.Shape}
			tensors = append(tensors, planes(n.Name, value)...)
		}
		list.Nodes = append(list.Nodes, r)
	}
	for _, n := range f.Graph.Outputs {
		list.Outputs = append(list.Outputs, n.Name)
	}
	text, err := json.Marshal(list)
	if err != nil {
		return err
	}
	return safetensors.Write(path, tensors, map[string]string{versionKey: version, graphKey: string(text), noteKey: f.Note})
}

// planes names each plane of a tensor as the file holds it.
func planes(name string, t *tensor.Tensor) []safetensors.Tensor {
	dtypes := map[tensor.DType]string{
		tensor.F32: "F32", tensor.F16: "F16", tensor.BF16: "BF16", tensor.E4M3: "F8_E4M3", tensor.E5M2: "F8_E5M2", tensor.Int8: "I8", tensor.Int32: "I32",
	}
	l, _ := t.Format.Layout(t.Shape...)
	list := []safetensors.Tensor{{Name: "codes/" + name, DType: dtypes[t.Format.Code], Shape: t.Shape, Data: t.Data}}
	if list[0].DType == "" {
		list[0].DType, list[0].Shape = "U8", []int{l.Rows, l.RowBytes}
	}
	grid, scales := []int{l.Grid.Rows, l.Grid.Cols}, dtypes[t.Format.Scale]
	if t.Format.Super > 0 {
		grid, scales = []int{len(t.Scales)}, "U8"
	}
	if t.Format.Quantized() {
		list = append(list, safetensors.Tensor{Name: "scales/" + name, DType: scales, Shape: grid, Data: t.Scales})
	}
	if zeros := map[tensor.Shift]string{tensor.ZeroPoint: "I8", tensor.Offset: scales}[t.Format.Shift]; zeros != "" {
		list = append(list, safetensors.Tensor{Name: "zeros/" + name, DType: zeros, Shape: grid, Data: t.Zeros})
	}
	return list
}

// Read returns a file's verified graph, with its tensors in memory.
func Read(path string) (File, error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	switch v := f.Metadata()[versionKey]; v {
	case version:
	case "":
		return File{}, fmt.Errorf("%s is not a saved case; if it holds a model's weights, give the model's folder", path)
	default:
		return File{}, fmt.Errorf("%s is a case of version %q, and this vkquant reads version %s: update it", path, v, version)
	}
	file, err := read(f)
	if err != nil {
		return File{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return file, nil
}

func read(f *safetensors.File) (file File, err error) {
	var list listing
	if err := json.Unmarshal([]byte(f.Metadata()[graphKey]), &list); err != nil {
		return file, err
	}
	file.Note, file.Inputs = f.Metadata()[noteKey], map[string]*tensor.Tensor{}
	var b ir.Builder
	nodes := map[string]*ir.Node{}
	find := func(names []string) (found []*ir.Node) {
		for _, name := range names {
			found = append(found, nodes[name])
		}
		return found
	}
	for _, r := range list.Nodes {
		if _, seen := nodes[r.Name]; seen { // before its tensors are copied again
			return file, fmt.Errorf("two nodes are named %q", r.Name)
		}
		var value *tensor.Tensor
		if r.Value != nil {
			value, err = readTensor(f, r.Name, *r.Value)
		}
		op, opErr := r.decode(value)
		if err = errors.Join(err, opErr); err != nil {
			return file, fmt.Errorf("node %s: %w", r.Name, err)
		}
		if _, ok := op.(ir.Input); ok {
			file.Inputs[r.Name] = value
		}
		nodes[r.Name] = b.Add(r.Name, op, find(r.Inputs)...)
	}
	file.Graph, err = b.Finish(find(list.Outputs)...)
	return file, err
}

func readTensor(f *safetensors.File, name string, s stored) (*tensor.Tensor, error) {
	t := &tensor.Tensor{Format: s.Format.Parse(), Shape: s.Shape}
	for prefix, plane := range map[string]*[]byte{"codes/": &t.Data, "scales/": &t.Scales, "zeros/": &t.Zeros} {
		found, _ := f.Tensor(prefix + name)
		*plane = slices.Clone(found.Data)
	}
	_, err := t.Layout()
	return t, err
}
