package onnx

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	file "github.com/vkquant/vkquant/internal/format/onnx"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
)

// untidy has nodes out of order and without names of their own, constants in each guise, and sizes without names.
func untidy() *file.Model {
	node := func(name, op, output string, inputs ...string) file.Node {
		return file.Node{Name: name, Op: op, Inputs: inputs, Outputs: []string{output}}
	}
	mask := node("", "Constant", "mask")
	mask.Attributes = []file.Attribute{{Name: "value", Type: file.TensorAttribute, Tensor: &file.Tensor{Elem: 1, Floats: []float32{float32(math.Inf(-1))}}}}
	relu := node("", "Relu", "r", "x")
	relu.Domain = "ai.onnx"
	image := &file.TensorType{Elem: 1, Shape: &file.Shape{Dims: []file.Dim{{Symbol: "batch"}, {}, {Size: -1}, {Symbol: "?"}, {Size: 2}}}}
	return &file.Model{IRVersion: 3, Opsets: []file.Opset{{Domain: "other", Version: 1}, {Domain: "ai.onnx", Version: 10}}, Graph: &file.Graph{
		Nodes: []file.Node{
			node("r", "Add", "y", "m", "mask"), node("r", "Mul", "m", "r", "alias"), relu, mask,
			node("", "Identity", "alias", "w"), node("dead", "LSTM", "unused", "x"),
		},
		Initializers: []file.Tensor{{Name: "w", Elem: 1, Shape: []int{2}, Floats: []float32{1, 2}}},
		Inputs:       []file.Value{{Name: "x", Type: file.Type{Tensor: image}}, {Name: "w"}},
		Outputs:      []file.Value{{Name: "y"}},
	}}
}

func saveModel(t *testing.T, m *file.Model) string {
	path := filepath.Join(t.TempDir(), "model.onnx")
	oracle.Must(0, file.Write(t.Context(), path, m))(t)
	return path
}

func TestAnUntidyFileIsPutInOrder(t *testing.T) {
	n := oracle.Must(Read(saveModel(t, untidy())))(t)
	got := fmt.Sprint(n.Opset, n.Inputs, len(n.Constants), n.Constants["alias"].Shape, oracle.Must(n.Constants["mask"].Float32())(t))
	for _, node := range n.Nodes {
		got += " " + node.Name + ":" + node.Op
	}
	if want := "10 [{x f32 [{0 batch} {0 x_1} {0 x_2} {0 x_3} {2 }]}] 2 [2] [-Inf] r_3:Relu r_2:Mul r:Add"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFaultsNameTheFileAndThePart(t *testing.T) {
	nan := float32(math.NaN())
	for want, spoil := range map[string]func(*file.Model, *file.Graph){
		"opset 9 is too old":                     func(m *file.Model, _ *file.Graph) { m.Opsets[1].Version = 9 },
		"uses the domain other":                  func(m *file.Model, _ *file.Graph) { m.Opsets = m.Opsets[:1] },
		"tensor w: it holds NaN":                 func(_ *file.Model, g *file.Graph) { g.Initializers[0].Floats[1] = nan },
		"tensor mask: it holds NaN":              func(_ *file.Model, g *file.Graph) { g.Nodes[3].Attributes[0].Tensor.Floats[0] = nan },
		"tensor w: elements of type string":      func(_ *file.Model, g *file.Graph) { g.Initializers[0].Elem = 8 },
		"tensor w: the shape [3] needs 12 bytes": func(_ *file.Model, g *file.Graph) { g.Initializers[0].Shape = []int{3} },
		"tensor w: the shape [-2] is impossible": func(_ *file.Model, g *file.Graph) { g.Initializers[0].Shape = []int{-2} },
		`which "w" is not`:                       func(_ *file.Model, g *file.Graph) { g.Initializers = append(g.Initializers, g.Initializers[0]) },
		"sparse initializers":                    func(_ *file.Model, g *file.Graph) { g.Sparse = []byte{} },
		"input x: it needs an element type":      func(_ *file.Model, g *file.Graph) { g.Inputs[0].Type.Tensor.Shape = nil },
		"input x: elements of type uint64":       func(_ *file.Model, g *file.Graph) { g.Inputs[0].Type.Tensor.Elem = 13 },
		"no outputs":                             func(_ *file.Model, g *file.Graph) { g.Outputs = nil },
		`nothing gives the output "z"`:           func(_ *file.Model, g *file.Graph) { g.Outputs[0].Name = "z" },
		`(Add): nothing gives its input "z"`:     func(_ *file.Model, g *file.Graph) { g.Nodes[0].Inputs[0] = "z" },
		"(Add): it depends on its own result":    func(_ *file.Model, g *file.Graph) { g.Nodes[1].Inputs[0] = "y" },
		`(LSTM): something else also gives "x"`:  func(_ *file.Model, g *file.Graph) { g.Nodes[5].Outputs[0] = "x" },
		`of the domain "com.microsoft"`:          func(_ *file.Model, g *file.Graph) { g.Nodes[0].Domain = "com.microsoft" },
		"(vkquant.Linear): the operator is not":  func(_ *file.Model, g *file.Graph) { g.Nodes[0].Op = network.Linear },
		"attribute body is a subgraph": func(_ *file.Model, g *file.Graph) {
			g.Nodes[0].Attributes = []file.Attribute{{Name: "body", Type: file.GraphAttribute}}
		},
	} {
		m := untidy()
		spoil(m, m.Graph)
		path := saveModel(t, m)
		_, err := Read(path)
		oracle.Refused(t, err, path, want)
	}
}

func TestChangedBytesAreReadOrRefused(t *testing.T) {
	path, r := saveModel(t, untidy()), rand.New(rand.NewPCG(8, 2))
	original, refused := oracle.Must(os.ReadFile(path))(t), 0
	const trials = 1500
	for range trials {
		data := append([]byte(nil), original...)
		data[r.IntN(len(data))] ^= 1 << r.IntN(8)
		oracle.Must(0, os.WriteFile(path, data, 0o600))(t)
		if _, err := Read(path); err != nil {
			refused++
		}
	}
	if refused == 0 || refused == trials {
		t.Errorf("%d of %d were refused", refused, trials)
	}
}

func TestWriteKeepsEachKindOfAttribute(t *testing.T) {
	n, path := oracle.Must(Read(saveModel(t, untidy())))(t), filepath.Join(t.TempDir(), "copy.onnx")
	n.Nodes[0].Attrs = network.Attrs{
		"a": 0, "b": float32(0), "c": "", "d": []int{0, -1}, "e": []float32{2}, "f": []string{"g"},
		"h": network.Integers(network.Int4, []int{-8, 7, 1}, 3),
	}
	oracle.Must(0, Write(t.Context(), path, n))(t)
	for _, c := range n.Constants {
		c.Literal = false // all are written as initializers
	}
	if got := oracle.Must(Read(path))(t); !reflect.DeepEqual(got, n) {
		t.Errorf("got %+v, want %+v", got.Nodes[0], n.Nodes[0])
	}
	n.Nodes[0].Op = network.Linear
	oracle.Refused(t, Write(t.Context(), path, n), path, "node r_3 (vkquant.Linear)")
}
