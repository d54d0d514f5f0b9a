package graphfile

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// everything has each op but Sample, and each attribute and kind of tensor. testdata/cases/v1.safetensors holds it.
func everything(t *testing.T) File {
	var b ir.Builder
	f := File{Note: "every op", Inputs: map[string]*tensor.Tensor{}}
	input := func(name, symbol string, values ...int32) *ir.Node {
		f.Inputs[name] = tensor.FromInt32(values)
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: symbol}}}})
	}
	param := func(scheme string, shape ...int) *ir.Node {
		return b.Add(scheme, ir.Param{Source: oracle.Must(quant.Quantize(oracle.Seeded(1, 1, shape...), scheme, quant.MinMax))(t)})
	}
	ids, vector := input("ids", "m", 0, 1), param("f32", 32)
	f.Inputs["angles"] = oracle.Seeded(2, 1, 2, 8)
	angles := b.Add("angles", ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "m"}, {Size: 8}}}})

	x := b.Add("embedding", ir.Embedding{}, param("int3,group=16,asym,scale=f16", 2, 32), ids)
	x = b.Add("rms", ir.RMSNorm{Epsilon: 1e-5}, x, vector)
	x = b.Add("layer", ir.LayerNorm{Epsilon: 1e-6}, x, vector, vector)
	int8s := tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1}, Shift: tensor.ZeroPoint}
	x = b.Add("linear", ir.Linear{Bias: true, Residual: true}, b.Add("quantize", ir.Quantize{Format: int8s}, x), param("e5m2,block=16", 32, 32), vector, x)
	x = b.Add("rope", ir.RoPE{}, b.Add("dense", ir.Linear{}, x, param("bf16", 16, 32)), angles)
	kv := b.Add("kv", ir.Linear{}, x, param("int8,tensor", 8, 16))
	pool := oracle.Must(oracle.Seeded(3, 1, ir.PageSize, 8).Cast(tensor.E4M3))(t)
	keys := b.Add("store", ir.Store{}, b.Add("keys", ir.State{Code: tensor.E4M3, Cols: 8, Initial: pool}), kv, ids)
	x = b.Add("attention", ir.Attention{Heads: 2, KVHeads: 1, HeadDim: 8, Window: 5, Scale: 0.3},
		x, keys, b.Add("values", ir.State{Code: tensor.E4M3, Cols: 8}), input("pages", "p", 0), input("firsts", "m", 0, 0), input("lengths", "m", 1, 9))
	x = b.Add("silu", ir.Activate{Function: ir.SiLU, Gated: true}, b.Add("add", ir.Add{}, x, x), b.Add("mul", ir.Mul{}, x, x))
	x = b.Add("cap", ir.Activate{Function: ir.SoftCap, Cap: 3}, b.Add("gelu", ir.Activate{Function: ir.GELU}, x))
	f.Graph = oracle.Must(b.Finish(x, b.Add("argmax", ir.ArgMax{}, b.Add("gather", ir.Gather{}, x, ids))))(t)
	return f
}

// emptyAsNil hides a difference that means nothing.
func emptyAsNil(f File) File {
	for _, n := range f.Graph.Nodes {
		if p, ok := n.Op.(ir.Param); ok {
			t := p.Source.(*tensor.Tensor)
			t.Scales, t.Zeros = append([]byte(nil), t.Scales...), append([]byte(nil), t.Zeros...)
		}
	}
	return f
}

func TestEachVersionReadsWhole(t *testing.T) {
	want, fresh := emptyAsNil(everything(t)), filepath.Join(t.TempDir(), "case")
	oracle.Must(0, Write(t.Context(), fresh, want))(t)
	for _, path := range []string{fresh, testenv.Data(t, "cases/v1.safetensors")} {
		if got := oracle.Must(Read(path))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("%s holds\n%v", path, got.Graph)
		}
	}
}

func TestSampleReadsBack(t *testing.T) {
	var b ir.Builder
	draw := ir.NewDraw(1.1, 0.7, 20, 0.8, 0.1)
	want := File{Inputs: map[string]*tensor.Tensor{
		"x": oracle.Seeded(1, 1, 1, 8), "draws": tensor.FromInt32(draw.Words(), 1, ir.DrawWords), "seen": tensor.FromInt32([]int32{5}, 1, 1),
	}}
	input := func(name string) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: want.Inputs[name].Format, Shape: ir.Fixed(want.Inputs[name].Shape...)}})
	}
	want.Graph = oracle.Must(b.Finish(b.Add("sample", ir.Sample{}, input("x"), input("draws"), input("seen"))))(t)
	path := filepath.Join(t.TempDir(), "case")
	oracle.Must(0, Write(t.Context(), path, want))(t)
	if got := oracle.Must(Read(path))(t); !reflect.DeepEqual(got, want) {
		t.Errorf("the file holds\n%v", got.Graph)
	}
}

func TestABadFileIsRefused(t *testing.T) {
	whole := oracle.Must(os.ReadFile(testenv.Data(t, "cases/v1.safetensors")))(t)
	path := filepath.Join(t.TempDir(), "case")
	read := func(data string) error {
		oracle.Must(0, os.WriteFile(path, []byte(data), 0o600))(t)
		_, err := Read(path)
		return err
	}
	for _, c := range [][3]string{
		{`"vkquant_case":"1"`, `"vkquant_case":"9"`, "update"},
		{`RoPE`, `Rope`, `"Rope" is unknown`},
		{`\"gelu\"}`, `\"relu\"}`, "gelu"},
		{`\"int3\"`, `\"int9\"`, "int3,group=16"},
		{`[2,8]}`, `[2,9]}`, "angles"},
		{`codes/keys`, `codes/keyz`, "keys"},
		{`\"cols\":8`, `\"cols\":4`, "cannot start as"},
		{`[\"rms\"`, `[\"cap\"`, "layer"},
		{`{\"name\":\"mul\"`, `{\"name\":\"add\"`, `two nodes are named "add"`},
		{`{\"nodes`, `[\"nodes`, "damaged"},
	} {
		oracle.Refused(t, read(strings.Replace(string(whole), c[0], c[1], 1)), path, c[2])
	}
	oracle.Refused(t, read(string(whole[:len(whole)-1])), path)
	oracle.Must(0, safetensors.Write(path, nil, nil))(t)
	_, err := Read(path)
	oracle.Refused(t, err, "not a saved case")
}
