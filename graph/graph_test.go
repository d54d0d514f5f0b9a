package graph_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/tensor"
)

func TestNetworksAgreeWithPyTorch(t *testing.T) {
	stored := oracle.ReadTensors(t, "../graph/torch")
	devices := []string{"reference", "cpu"}
	if testenv.Full() {
		devices = append(devices, "gpu")
	}
	for name, m := range map[string]model{
		"mlp": mlp(t), "convnet": convNet(t), "gpt": gpt(t, nil), "sampler": sampler(t), "bf16": feedForward(t, tensor.BF16), "f16": feedForward(t, tensor.F16),
	} {
		for _, on := range devices {
			outputs := m.run(t, device(t, on))
			for _, port := range m.Outputs() {
				got := outputs[port.Name]
				near(t, on+" "+name+"/"+port.Name, got, stored(t, name+"/"+port.Name), rounding)
				fits := func(d graph.Dim, size int) bool { return d.Size() == 0 || d.Size() == size }
				if port.Type != got.Format.Code || !slices.EqualFunc(port.Shape, got.Shape, fits) {
					t.Errorf("%s: the port is %v, but the run gave %v %v", name, port, got.Format, got.Shape)
				}
			}
		}
	}
}

func TestRowWiseNodesMakeOneGraphForAllSizes(t *testing.T) {
	var b graph.Builder
	table := b.Param("table", quantized(t, oracle.Seeded(1, 1, 32, 32), "fp8"))
	v := b.Param("v", oracle.Seeded(2, 1, 32))
	ids := b.Input("ids", tensor.Int32, graph.Symbol("n"))
	x := b.Add("both", b.Embedding("x", table, ids), b.Embedding("dense", b.Param("half", quantized(t, oracle.Seeded(1, 1, 32, 32), "bf16")), ids))
	x = b.LayerNorm("layer", b.RMSNorm("rms", x, v, 0.5), v, v, 0.25)
	x = b.Mul("mul", b.SiLU("silu", x), b.GELUTanh("gelu", x))
	y := b.Linear("linear", b.Quantize("rows", x, tensor.Int8, tensor.Block{Rows: 1}), table, none)
	y = b.Add("add", y, b.ScaledMatMul("scaled", b.Quantize("whole", x, tensor.E5M2, tensor.Block{}), table, v))
	g := oracle.Must(b.Build(y, b.ArgMax("best", y), b.ArgMax("again", y)))(t)
	b.SiLU("later", y)
	var got []string
	for _, n := range ir.Unseal((*ir.Sealed)(g)).Nodes {
		if !ir.IsLeaf(n.Op) {
			got = append(got, fmt.Sprint(n.Name, " ", ir.Kind(n.Op), " ", n.Type))
		}
	}
	want := []string{
		"x Embedding f32 [n 32]", "dense Embedding f32 [n 32]", "both Add f32 [n 32]", "rms RMSNorm f32 [n 32]", "layer LayerNorm f32 [n 32]",
		"silu Activate f32 [n 32]", "gelu Activate f32 [n 32]", "mul Mul f32 [n 32]",
		"rows Quantize int8,row,asym,scale=f32 [n 32]", "linear Linear f32 [n 32]", "whole Quantize e5m2,tensor,scale=f32 [n 32]",
		"scaled Linear f32 [n 32]", "add Add f32 [n 32]", "best ArgMax int32 [n]", "again ArgMax int32 [n]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	if out := (model{g, tensors{"ids": tensor.FromInt32(nil)}}).run(t, device(t, "cpu")); !slices.Equal(out["add"].Shape, []int{0, 32}) {
		t.Errorf("no rows gave the shape %v", out["add"].Shape)
	}
}

func TestAGraphDescribesItself(t *testing.T) {
	var b graph.Builder
	w := quantized(t, oracle.Seeded(1, 1, 6, 32), "int4,row,sym")
	x := b.Input("x", tensor.F32, graph.Symbol("n"), graph.Size(2), graph.Symbol("length"))
	b.Param("unused", w)
	s := b.Scope("head").Scope("skip_quant")
	y := s.Linear("fc", b.Reshape("rows", x, graph.Size(-1), graph.Size(32)), s.Param("w", w), none)
	g := oracle.Must(b.Build(b.Mul("half", y, graph.Scalar(0.5)), b.ArgMax("best", x), b.Sum("sum", y)))(t)
	const want = `input x: f32 [n 2 length]
param head.skip_quant.w: int4,row,sym,scale=f32 [6 32]
rows = Reshape(x, [-1 32])
head.skip_quant.fc = Linear(rows, head.skip_quant.w)
half = Mul(head.skip_quant.fc, 0.5)
best/ArgMax = ArgMax(x, axis=-1, keepdims=0) # best
best = Cast(best/ArgMax, to=int32) # best/Cast
sum = ReduceSum(head.skip_quant.fc, keepdims=0)
output half: f32 [? 6]
output best: int32 [n 2]
output sum: f32 []
`
	if g.String() != want {
		t.Errorf("got\n%vwant\n%s", g, want)
	}
	if got := fmt.Sprint(g.Inputs(), g.Outputs(), g.Params()); got != "[{x f32 [n 2 length]}] [{half f32 [? 6]} {best int32 [n 2]} {sum f32 [1]}] [head.skip_quant.w]" {
		t.Errorf("got %s", got)
	}
	if got := oracle.Must(g.Param(t.Context(), "head.skip_quant.w"))(t); !slices.Equal(got.Data, w.Data) || got.Format != w.Format || &got.Data[0] == &w.Data[0] {
		t.Error("the parameter is not a copy of its source")
	}
	oracle.Refused(t, second(g.Param(t.Context(), "w")), `no parameter "w"`)
}

func TestBuildReportsTheFirstMistake(t *testing.T) {
	type (
		B = *graph.Builder
		V = graph.Value
	)
	size := graph.Size
	zeros := func(b B, shape ...int) V { return b.Param("p", oracle.Seeded(1, 0, shape...)) }
	ids := func(b B) V { return b.Input("ids", tensor.Int32, graph.Symbol("m")) }
	for want, mistake := range map[string]func(b B, x V){
		"y (ScaledMatMul): x must be e4m3 or e5m2":       func(b B, x V) { b.ScaledMatMul("y", x, x, none) },
		"y (Linear): it has an input that is not":        func(b B, _ V) { b.Linear("y", none, none, none) },
		"y (ReLU): it has an input that is not":          func(b B, _ V) { b.ReLU("y", zeros(new(graph.Builder), 1)) },
		"y (ReLU): only Add, Sub, Mul and Div take":      func(b B, _ V) { b.ReLU("y", graph.Scalar(1)) },
		"y (Input): must be f32 or int32, not f16":       func(b B, _ V) { b.Input("y", tensor.F16, size(1)) },
		"y (Input): a value needs at least one":          func(b B, _ V) { b.Input("y", tensor.F32) },
		"y (Input): each axis of [0]":                    func(b B, _ V) { b.Input("y", tensor.F32, graph.Dim{}) },
		"y (Param): has no tensor":                       func(b B, _ V) { b.Param("y", nil) },
		"y (Param): tensor is nil":                       func(b B, _ V) { b.Param("y", (*tensor.Tensor)(nil)) },
		"y (Param): a f32 tensor of shape [2 2]":         func(b B, _ V) { b.Param("y", tensor.FromFloat32(nil, 2, 2)) },
		"y (Quantize): makes int8, e4m3 or e5m2":         func(b B, x V) { b.Quantize("y", x, 0, tensor.Block{}) },
		"y (Add): q is quantized":                        func(b B, x V) { b.Add("y", x, b.Quantize("q", x, tensor.E4M3, tensor.Block{})) },
		"every node needs a name":                        func(b B, x V) { b.Scope("s").SiLU("", x) },
		`two nodes are named "s.y"`:                      func(b B, x V) { b.Scope("s").SiLU("y", b.SiLU("s.y", x)) },
		"y (Linear): x [n 4 32] and p [32 4] must have":  func(b B, x V) { b.Linear("y", x, zeros(b, 32, 4), none) },
		"y (LayerNorm): p must have shape [32], not [4]": func(b B, x V) { b.LayerNorm("y", x, zeros(b, 4), none, 0) },
		"y (RMSNorm): epsilon must not be -1":            func(b B, x V) { b.RMSNorm("y", x, zeros(b, 32), -1) },
		"y (Embedding): x must be int32":                 func(b B, x V) { b.Embedding("y", zeros(b, 2, 2), x) },
		"y (Add): x [n 4 32] and p [4] do not broadcast": func(b B, x V) { b.Add("y", x, zeros(b, 4)) },
		"y (Mul): ids must be floats":                    func(b B, x V) { b.Mul("y", x, ids(b)) },
		"y (MatMul): x [n 4 32] and x [n 4 32] do not":   func(b B, x V) { b.MatMul("y", x, x) },
		"y (Cast): a value without scales must be":       func(b B, x V) { b.Cast("y", x, tensor.Int4) },
		"y (Clip): nothing lies from 1 to 0":             func(b B, x V) { b.Clip("y", x, 1, 0) },
		"y (Conv): x [n 4 32] does not fit the filters":  func(b B, x V) { b.Conv("y", x, zeros(b, 2, 3, 1), none, graph.ConvOptions{}) },
		"y (Conv): a window of [33] does not fit":        func(b B, x V) { b.Conv("y", x, zeros(b, 2, 4, 33), none, graph.ConvOptions{}) },
		"y (Conv): the stride [1 1] must be":             func(b B, x V) { b.Conv("y", x, zeros(b, 2, 4, 1), none, graph.ConvOptions{Stride: []int{1, 1}}) },
		"y (MaxPool): it needs the Size":                 func(b B, x V) { b.MaxPool("y", x, graph.PoolOptions{}) },
		"y (AveragePool): the padding [2] must be less":  func(b B, x V) { b.AveragePool("y", x, graph.PoolOptions{Size: []int{2}, Padding: []int{2}}) },
		"y (Reshape): x [n 4 32] cannot become [n 5 -1]": func(b B, x V) { b.Reshape("y", x, graph.Symbol("n"), size(5), size(-1)) },
		"y (Reshape): x [n 4 32] cannot become [n 64]":   func(b B, x V) { b.Reshape("y", x, graph.Symbol("n"), size(64)) },
		"y (Reshape): [-1 -1] needs axes":                func(b B, x V) { b.Reshape("y", x, size(-1), size(-1)) },
		"y (Reshape): no input has the symbol k":         func(b B, x V) { b.Reshape("y", x, graph.Symbol("k"), size(-1)) },
		"y (Transpose): the axes [0 2 -1] repeat":        func(b B, x V) { b.Transpose("y", x, 0, 2, -1) },
		"y (Slice): x [n 4 32] has no indices 2 to 4":    func(b B, x V) { b.Slice("y", x, 1, 2, 5) },
		"y (Concat): p must have shape [n 4 2], not":     func(b B, x V) { b.Concat("y", 2, x, zeros(b, 1, 4, 2)) },
		"y (Mean): x [n 4 32] has no axis 3":             func(b B, x V) { b.Mean("y", x, 3) },
		"y (Attention): rows of 32 do not divide into 5": func(b B, x V) { b.Attention("y", x, x, x, none, graph.AttentionOptions{Heads: 5}) },
		"y (Attention): the mask ids [m] does not":       func(b B, x V) { b.Attention("y", x, x, x, ids(b), graph.AttentionOptions{}) },
		"y (CrossEntropy): ids must have shape [n 4]":    func(b B, x V) { b.CrossEntropy("y", x, ids(b)) },
		"y (MeanSquaredError): p must have shape":        func(b B, x V) { b.MeanSquaredError("y", x, zeros(b, 32)) },
	} {
		var b graph.Builder
		x := b.Input("x", tensor.F32, graph.Symbol("n"), size(4), size(32))
		mistake(&b, x)
		oracle.Refused(t, second(b.Build(b.ScaledMatMul("second mistake", x, none, none))), want)
	}
}

func TestOutputsAreChecked(t *testing.T) {
	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Size(32))
	y, q := b.ReLU("y", x), b.Quantize("q", x, tensor.E4M3, tensor.Block{})
	for want, outputs := range map[string][]graph.Value{
		"at least one output": nil, "output 1 is not a node": {y, none}, "output x must be a computed": {x}, "output q must be": {q}, "y is listed twice": {y, y},
	} {
		oracle.Refused(t, second(b.Build(outputs...)), want)
	}
}

func TestOnlyDropsWhatTheOtherOutputsNeeded(t *testing.T) {
	m, d := sampler(t), device(t, "cpu")
	before := m.String()
	part := model{oracle.Must(m.Only("rms", "tanh"))(t), tensors{"x": m.inputs["x"]}}
	if got := fmt.Sprint(part.Inputs(), part.Outputs(), part.Params()); got != "[{x f32 [n length 8]}] [{rms f32 [n length 8]} {tanh f32 [n length 8]}] [row]" {
		t.Errorf("got %s", got)
	}
	near(t, "rms", part.run(t, d)["rms"], m.run(t, d)["rms"], 0)
	if m.String() != before {
		t.Error("the whole graph changed")
	}
	for want, outputs := range map[string][]string{"at least one output": nil, `no output "times"`: {"times"}, "rms is listed twice": {"rms", "rms"}} {
		oracle.Refused(t, second(m.Only(outputs...)), want)
	}
}

func TestRunsRefuseWhatBuildCannotSee(t *testing.T) {
	m, d := sampler(t), device(t, "cpu")
	m.inputs["labels"].Data[4] = 8
	oracle.Refused(t, second(d.Run(t.Context(), m.Graph, m.inputs)), "labels[1] is 8", "8 entries")
	short := tensors{"x": oracle.Seeded(1, 1, 1, 3, 8), "labels": tensor.FromInt32([]int32{0, 0, 0}, 1, 3)}
	oracle.Refused(t, second(d.Run(t.Context(), m.Graph, short)), "node memory", "index 3")
}

func TestPaddingAndLaterTokensAreNotSeen(t *testing.T) {
	m, d := gpt(t, nil), device(t, "cpu")
	m.inputs["mask"] = tensor.FromInt32([]int32{0, 1, 1, 1, 1, 1, 1, 1, 1, 1}, 2, 5)
	before := oracle.Floats(m.run(t, d)[testnets.GPTLogits])
	m.inputs["tokens"].Data[0]++
	m.inputs["tokens"].Data[4*8]++
	after := oracle.Floats(m.run(t, d)[testnets.GPTLogits])
	var changed []int
	for at := range 10 {
		if lo, hi := at*testnets.Vocabulary, (at+1)*testnets.Vocabulary; !slices.Equal(before[lo:hi], after[lo:hi]) {
			changed = append(changed, at)
		}
	}
	if !slices.Equal(changed, []int{0, 8, 9}) {
		t.Errorf("the logits of tokens %v changed", changed)
	}
}

// Each method gets zero values for all its arguments but the name.
func TestNilAndZeroValuesGiveErrors(t *testing.T) {
	for method := range reflect.TypeFor[*graph.Builder]().Methods() {
		for _, b := range []*graph.Builder{nil, {}} {
			args := []reflect.Value{reflect.ValueOf(b)}
			for i := 1; i < method.Type.NumIn(); i++ {
				if args = append(args, reflect.Zero(method.Type.In(i))); args[i].Kind() == reflect.String {
					args[i] = reflect.ValueOf("y")
				}
			}
			call := method.Func.Call
			if method.Type.IsVariadic() {
				call = method.Func.CallSlice
			}
			if y, adds := call(args)[0].Interface().(graph.Value); adds && b != nil {
				oracle.Refused(t, second(b.Build(y)), "node y ("+method.Name+")")
			} else if second(b.Build()) == nil {
				t.Errorf("Build succeeds after %s", method.Name)
			}
		}
	}
	for _, g := range []*graph.Graph{nil, {}} {
		if g.String() != "" || g.Inputs() != nil || g.Outputs() != nil || g.Params() != nil {
			t.Error("a graph that was not built has contents")
		}
		oracle.Refused(t, second(g.Param(t.Context(), "w")), "not built")
		oracle.Refused(t, second(g.Only("y")), "not built")
	}
}
