package saved_test

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/saved"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// everything has each kind of port, constant and attribute. It is what testdata/graph/v1.vkq holds, and must stay so.
func everything(t *testing.T) *network.Network {
	filled := func(elem network.Elem, format tensor.Format, shape ...int) *network.Constant {
		src := oracle.Must(tensor.New(format, shape...))(t)
		for _, plane := range [][]byte{src.Data, src.Scales, src.Zeros} {
			for i := range plane {
				plane[i] = byte(7*i + len(plane))
			}
		}
		return &network.Constant{Elem: elem, Shape: shape, Source: src}
	}
	groups := tensor.Format{Code: tensor.Int3, Scale: tensor.BF16, Model: tensor.F16, Block: tensor.Block{Rows: 1, Cols: 4}, Shift: tensor.ZeroPoint}
	table, state := filled(network.F32, groups, 3, 10), network.Floats([]float32{-1, float32(math.Inf(1))}, 2)
	state.Mutable = true
	groups.Scale, groups.Shift, groups.Super = tensor.F16, tensor.Offset, 8
	return &network.Network{
		Opset:   21,
		Inputs:  []network.Port{{Name: "x", Elem: network.F16, Shape: []network.Dim{{Symbol: "n"}, {Size: 10}}}},
		Outputs: []network.Port{{Name: "unknown", Elem: network.Bool}, {Name: "scalar", Elem: network.F32, Shape: []network.Dim{}}},
		Constants: map[string]*network.Constant{
			"table": table, "head": table, "state": state, "super": filled(network.F32, groups, 2, 9),
			"bf16": filled(network.BF16, tensor.Format{Code: tensor.BF16}, 1, 2, 3), "e5m2": filled(network.E5M2, tensor.Format{Code: tensor.E5M2}, 5),
			"scalar": network.Floats([]float32{3}), "empty": network.Floats(nil, 0),
			"int64": network.Integers(network.Int64, []int{math.MaxInt64, -1}, 2), "int16": network.Integers(network.Int16, []int{-300}),
			"int4": network.Integers(network.Int4, []int{-8, 7, -1}, 3), "uint4": network.Integers(network.Uint4, []int{15, 0, 8}, 1, 3),
			"uint8": network.Integers(network.Uint8, []int{255, 1}, 2), "bool": network.Integers(network.Bool, []int{1, 0}, 2),
		},
		Nodes: []*network.Node{{Name: "é", Op: "Any", Inputs: []string{"x", "", "table"}, Outputs: []string{"unknown", "scalar"}, Attrs: network.Attrs{
			"int": 0, "large": math.MaxInt64, "float": float32(math.Inf(-1)), "string": "", "ints": []int{}, "floats": []float32{0.1, 1e-45},
			"strings": []string{"a"}, "tensor": network.Integers(network.Int32, []int{-5}, 1),
		}}},
	}
}

// plain empties the lists whose being nil means nothing.
func plain(n *network.Network) *network.Network {
	for _, c := range n.Constants {
		c.Shape = append([]int{}, c.Shape...)
		if t, ok := c.Source.(*tensor.Tensor); ok {
			t.Shape, t.Data, t.Scales, t.Zeros = c.Shape, slices.Concat(t.Data), slices.Concat(t.Scales), slices.Concat(t.Zeros)
		}
	}
	return n
}

func TestVersion1StaysReadableAndIsWhatWriteGives(t *testing.T) {
	sample, path := testenv.Data(t, "graph/v1.vkq"), filepath.Join(t.TempDir(), "new.vkq")
	got := oracle.Must(saved.Read(sample))(t)
	if got.Constants["table"].Source != got.Constants["head"].Source {
		t.Error("a shared tensor came back twice")
	}
	if !reflect.DeepEqual(plain(got), plain(everything(t))) {
		t.Errorf("got %+v", got)
	}
	for _, n := range []*network.Network{everything(t), got} {
		oracle.Must(0, saved.Write(t.Context(), path, n))(t)
		if !slices.Equal(oracle.Must(os.ReadFile(path))(t), oracle.Must(os.ReadFile(sample))(t)) {
			t.Error("the file differs from the sample: a new format needs a new version")
		}
	}
}

func TestWhatCannotBeStoredIsRefused(t *testing.T) {
	path, n := filepath.Join(t.TempDir(), "new.vkq"), everything(t)
	n.Nodes[0].Name = "\xff"
	oracle.Refused(t, saved.Write(t.Context(), path, n), path, "UTF-8")
	n.Nodes[0].Attrs["wide"] = 0.5
	oracle.Refused(t, saved.Write(t.Context(), path, n), path, "wide", "float64")
}
