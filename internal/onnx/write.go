package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	file "github.com/vkquant/vkquant/internal/format/onnx"
	"github.com/vkquant/vkquant/internal/network"
)

// Write saves a network of standard operators. Beyond 2 GB, its weights go to path + ".data".
// An output whose Shape is nil is written without one, which runtimes accept but ONNX's checker does not.
func Write(ctx context.Context, path string, n *network.Network) error {
	g, err := graphOf(ctx, n)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return file.Write(ctx, path, &file.Model{IRVersion: irVersion(n.Opset), Producer: "vkquant", Graph: g, Opsets: []file.Opset{{Version: n.Opset}}})
}

// irVersion returns the oldest version of the container that has an opset, so that the most readers take the file.
func irVersion(opset int) int {
	const oldest = 5
	newer, _ := slices.BinarySearch([]int{11, 12, 15, 19, 21, 23, 24, 25}, opset+1)
	return oldest + newer
}

func graphOf(ctx context.Context, n *network.Network) (*file.Graph, error) {
	g := &file.Graph{Name: "main"}
	for _, port := range n.Inputs {
		port.Shape = append([]network.Dim{}, port.Shape...) // an input without axes is a scalar
		g.Inputs = append(g.Inputs, valueOf(port))
	}
	for _, port := range n.Outputs {
		g.Outputs = append(g.Outputs, valueOf(port))
	}
	for _, name := range slices.Sorted(maps.Keys(n.Constants)) {
		t, err := tensorOf(ctx, name, n.Constants[name])
		if err != nil {
			return nil, fmt.Errorf("tensor %s: %w", name, err)
		}
		g.Initializers = append(g.Initializers, *t)
	}
	nodes, err := ordered(n, n.Nodes)
	for _, node := range nodes {
		if !node.IsStandard() {
			return nil, node.Blame(errors.New("ONNX has no such operator"))
		}
		out := file.Node{Name: node.Name, Op: node.Op, Inputs: node.Inputs, Outputs: node.Outputs}
		for _, name := range slices.Sorted(maps.Keys(node.Attrs)) {
			a, err := attributeOf(ctx, name, node.Attrs[name])
			if err != nil {
				return nil, node.Blame(fmt.Errorf("the attribute %s: %w", name, err))
			}
			out.Attributes = append(out.Attributes, a)
		}
		g.Nodes = append(g.Nodes, out)
	}
	return g, err
}

func valueOf(port network.Port) file.Value {
	t := &file.TensorType{Elem: int(port.Elem)}
	if port.Shape != nil {
		t.Shape = &file.Shape{}
	}
	for _, d := range port.Shape {
		t.Shape.Dims = append(t.Shape.Dims, file.Dim(d))
	}
	return file.Value{Name: port.Name, Type: file.Type{Tensor: t}}
}

func attributeOf(ctx context.Context, name string, value any) (a file.Attribute, err error) {
	switch a.Name = name; v := value.(type) {
	case float32:
		a.Type, a.Float = file.FloatAttribute, &v
	case int:
		a.Type, a.Int = file.IntAttribute, &v
	case string:
		a.Type, a.String = file.StringAttribute, &v
	case []float32:
		a.Type, a.Floats = file.FloatsAttribute, v
	case []int:
		a.Type, a.Ints = file.IntsAttribute, v
	case []string:
		a.Type, a.Strings = file.StringsAttribute, v
	case *network.Constant:
		a.Type = file.TensorAttribute
		a.Tensor, err = tensorOf(ctx, "", v)
	default:
		err = fmt.Errorf("ONNX cannot hold a %T", value)
	}
	return a, err
}
