package flow_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/tensor"
)

const (
	affine    = " int8,tensor,asym,scale=f32"
	symmetric = " int8,tensor,sym,scale=f32"
	byChannel = " int8,row,sym,scale=f32"
)

func TestPatternsAndPrecedence(t *testing.T) {
	float, weightsOnly := flow.Spec{Scheme: "stored"}, flow.Spec{Scheme: "int8"}
	weights := []string{"conv1.weight" + byChannel, "conv2.weight" + byChannel, "conv3.weight" + byChannel, "logits.weight" + byChannel}
	for name, c := range map[string]struct {
		config flow.Config
		want   []string
	}{
		"symmetric, but for what follows a ReLU": {flow.Config{Global: flow.Spec{Symmetric: true}}, append([]string{
			"x" + symmetric, "relu1" + affine, "pool" + affine, "relu2" + affine, "sum" + symmetric, "relu3" + affine, "mean" + symmetric, "logits.float" + symmetric,
		}, weights...)},
		"inputs only": {flow.Config{Global: flow.Spec{InputsOnly: true}}, append([]string{"x" + affine, "pool" + affine, "sum" + affine, "mean" + affine}, weights...)},
		"name, operator, global": {
			flow.Config{Global: weightsOnly, ByOp: map[string]flow.Spec{"Conv": {Scheme: "int4"}}, ByName: map[string]flow.Spec{"conv2": {Scheme: "fp8,tensor"}, "conv3": float}},
			[]string{"conv1.weight int4,row,asym,scale=f32", "conv2.weight e4m3,tensor,scale=f32", "logits.weight" + byChannel},
		},
		"skips beat names": {flow.Config{Global: weightsOnly, ByName: map[string]flow.Spec{"conv2": {}}, Skip: []string{"onv"}}, weights[3:]},
		"a sum by itself":  {flow.Config{Global: float, ByOp: map[string]flow.Spec{"Add": {}}}, []string{"pool" + affine, "relu2" + affine}},
	} {
		g := convNet(t)
		before := g.String()
		if got := quantized(prepare(t, g, c.config)); !slices.Equal(got, slices.Sorted(slices.Values(c.want))) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if g.String() != before || !slices.Equal(param(t, g, "conv1.weight"), oracle.Floats(testnets.Seeded("conv1.weight", 8, 3, 3, 3))) {
			t.Errorf("%s: the float graph changed", name)
		}
	}
}

// products returns the lowered nodes that multiply by weights.
func products(t *testing.T, g *graph.Graph, inputs tensors) (list []*ir.Node) {
	shapes := map[string][]int{}
	for name, x := range inputs {
		shapes[name] = x.Shape
	}
	for _, n := range oracle.Must(lower.Lower(networkOf(g), shapes))(t).Nodes {
		if kind := ir.Kind(n.Op); kind == "Conv" || kind == "Linear" {
			list = append(list, n)
		}
	}
	return list
}

func TestConvertedConvNetRunsOnIntegerKernels(t *testing.T) {
	g, cpu := convNet(t), device(t, "cpu")
	converted := convert(t, calibrate(t, cpu, prepare(t, g, flow.Config{}), images(1), images(2)))
	var names []string
	for _, n := range products(t, converted, images(1)) {
		if names = append(names, n.Name); n.Inputs[0].Type.Format != ir.Encoded || n.Inputs[1].Type.Format.Code != tensor.Int8 {
			t.Errorf("%s multiplies %v by %v", n.Name, n.Inputs[0].Type, n.Inputs[1].Type)
		}
	}
	if len(names) != 4 {
		t.Errorf("the products are %v", names)
	}
	near(t, "the max pool's scale", param(t, converted, "pool.scale"), param(t, converted, "relu1.scale"), 0, 0)
	if mean, input := param(t, converted, "mean.scale")[0], param(t, converted, "relu3.scale")[0]; mean >= input {
		t.Errorf("the mean has the scale %v, and its input %v", mean, input)
	}
	if text := converted.String(); strings.Contains(text, "Relu(") || strings.Contains(text, "BatchNorm") || strings.Contains(text, "Fake") {
		t.Errorf("something is left:\n%s", text)
	}
	for _, name := range []string{"cpu", "gpu"} {
		if db := sqnr(run(t, device(t, name), converted, images(1), "logits"), run(t, cpu, g, images(1), "logits")); !(db > 30) {
			t.Errorf("%s: the logits have an SQNR of %.1f dB", name, db)
		}
	}
}

// imported is a network as exporters write them: a tied head behind a Transpose, a bias in an Add, and a Gemm.
func imported(t *testing.T, elem network.Elem) *graph.Graph {
	n := &network.Network{
		Opset: 13, Constants: map[string]*network.Constant{},
		Inputs:  []network.Port{{Name: "ids", Elem: network.Int64, Shape: []network.Dim{{Symbol: "n"}}}},
		Outputs: []network.Port{{Name: "logits", Elem: elem}},
	}
	for name, shape := range map[string][]int{"table": {20, 40}, "up": {40, 70}, "bias": {70}, "down": {40, 70}} {
		n.Constants[name] = &network.Constant{Elem: elem, Shape: shape, Source: oracle.Must(testnets.Seeded(name, shape...).Cast(elem.DType()))(t)}
	}
	for _, line := range []string{"rows Gather table ids", "h MatMul rows up", "biased Add bias h", "bent Tanh biased", "y Gemm bent down", "head Transpose table", "logits MatMul y head"} {
		words := strings.Fields(line)
		n.Nodes = append(n.Nodes, &network.Node{Name: words[0], Op: words[1], Inputs: words[2:], Outputs: words[:1]})
	}
	n.Producer("y").Attrs = network.Attrs{"transB": 1}
	return sealed(t, n)
}

func TestConvertedGivesWhatPreparedSimulates(t *testing.T) {
	cpu, ids := device(t, "cpu"), tensors{"ids": tensor.FromInt32([]int32{3, 19, 0, 7, 7, 12})}
	for _, spec := range []flow.Spec{
		{}, {Scheme: "int8,tensor,act=int8", Observer: flow.Histogram, InputsOnly: true}, {Scheme: "fp8,act=e4m3", InputsOnly: true},
		{Scheme: "int3,group=2,asym,embed=int3"}, {Scheme: "int4,group=32,sym", Method: quant.Search}, {Scheme: "e5m2,tensor,scale=bf16"},
		{Scheme: "int5,row,asym,act=int8", Observer: flow.Dynamic}, {Scheme: "int8,act=int8,act-group=32", Observer: flow.Dynamic},
		{Scheme: "int6,group=3,act=int8", Observer: flow.MovingAbsMax, WeightObserver: flow.MovingAbsMax, InputsOnly: true},
		{Scheme: "int4,group=3", WeightObserver: flow.MinMax},
	} {
		for name, g := range map[string]*graph.Graph{"conv": convNet(t), "f32": imported(t, network.F32), "f16": imported(t, network.F16)} {
			for _, training := range []bool{false, true} {
				if training && spec.Method == quant.Search {
					continue
				}
				batch := ids
				if name == "conv" {
					batch = images(1)
				}
				prepared := calibrate(t, cpu, prepare(t, g, flow.Config{Global: spec, Training: training}), batch)
				float, simulated := run(t, cpu, g, batch, "logits"), run(t, cpu, oracle.Must(flow.Freeze(prepared))(t), batch, "logits")
				converted := run(t, cpu, convert(t, prepared), batch, "logits")
				// A tie may fall the other way, which is far less than all the rounding.
				if agreement, quality := sqnr(converted, simulated), sqnr(converted, float); !(agreement > quality+15 && quality > 8) {
					t.Errorf("%s, %+v, training %v: %.1f dB from the prepared graph, and %.1f from the float one", name, spec, training, agreement, quality)
				}
			}
		}
	}
}

func TestImportedLayersAreFoundAndStayTied(t *testing.T) {
	ids := tensors{"ids": tensor.FromInt32([]int32{3, 19})}
	prepared := prepare(t, imported(t, network.F32), flow.Config{})
	want := []string{"bent" + affine, "down" + byChannel, "logits.float" + affine, "rows" + affine, "table" + byChannel, "up" + byChannel, "y" + affine}
	if got := quantized(prepared); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	converted := convert(t, calibrate(t, device(t, "cpu"), prepared, ids))
	list := products(t, converted, ids)
	for _, n := range list {
		if n.Inputs[0].Type.Format != ir.Encoded || n.Inputs[1].Type.Format.Code != tensor.Int8 {
			t.Errorf("%s multiplies %v by %v", n.Name, n.Inputs[0].Type, n.Inputs[1].Type)
		}
	}
	if lookup := list[0].Inputs[0].Inputs[0]; lookup.Inputs[0] != list[2].Inputs[1] {
		t.Errorf("the lookup reads %s, and the head %s", lookup.Inputs[0].Name, list[2].Inputs[1].Name)
	}
	if scales := param(t, converted, "up.scale"); len(scales) != 70 {
		t.Errorf("a MatMul to 70 outputs has %d scales", len(scales))
	}
}

// identity returns y = x for rows of 2, through weights that every scheme holds exactly.
func identity(t *testing.T) *graph.Graph {
	var b graph.Builder
	return oracle.Must(b.Build(b.Linear("y", input(&b, "x", 1, 2), b.Param("w", tensor.FromFloat32([]float32{127, 0, 0, 127}, 2, 2)), none)))(t)
}

func pair(a, b float32) tensors { return tensors{"x": tensor.FromFloat32([]float32{a, b}, 1, 2)} }

var paddle = flow.Spec{Observer: flow.MovingAbsMax, WeightObserver: flow.AbsMax, InputsOnly: true, Unmasked: true}

func TestMovingAbsMaxIsPaddles(t *testing.T) {
	cpu := device(t, "cpu")
	converted := convert(t, calibrate(t, cpu, prepare(t, identity(t), flow.Config{Global: paddle}), pair(-4, 1), pair(0, 2)))
	const step = (0.9*(0.9+4) + 2) / (0.9*(0.9+1) + 1) / 127
	near(t, "the scale", param(t, converted, "x.scale"), []float32{step}, 1e-6, 0)
	if zero := networkOf(converted).Constants["x.zero_point"]; zero.Elem != network.Int8 || zero.Ints()[0] != 0 {
		t.Errorf("the zero point is %v %v", zero.Elem, zero.Ints())
	}
	near(t, "y", run(t, cpu, converted, pair(-9, 9), "y"), []float32{-128 * step * 127, 127 * step * 127}, 1e-6, 0)
}

func TestMilestonesAndFreezing(t *testing.T) {
	cpu, spec := device(t, "cpu"), flow.Spec{Observer: flow.MinMax, WeightObserver: flow.AbsMax, InputsOnly: true}
	course := func(g *graph.Graph, peaks ...float32) (seen []float32) {
		s := oracle.Must(cpu.Load(t.Context(), g))(t)
		defer func() { oracle.Must(0, s.Close())(t) }()
		for _, peak := range peaks {
			seen = append(seen, oracle.Floats(oracle.Must(s.Run(t.Context(), pair(peak, 4.75)))(t)["y"])[1]/127)
		}
		return seen
	}
	// The scale is then: none, 1 but unused, 2, still 2 after an overflow, 3, and 3 with the observer stopped.
	prepared := prepare(t, identity(t), flow.Config{Global: spec, Training: true, Milestones: &flow.Milestones{Observe: 1, Quantize: 2, FreezeObservers: new(5)}})
	near(t, "milestones", course(prepared, 9000, 255, 510, float32(math.Inf(1)), 3*255, 9000), []float32{4.75, 4.75, 4, 4, 6, 6}, 1e-6, 0)

	calibrated := calibrate(t, cpu, prepare(t, identity(t), flow.Config{Global: spec, Training: true}), pair(255, 0))
	near(t, "training", course(calibrated, 5, 510), []float32{5, 4}, 1e-6, 0)
	near(t, "frozen", course(oracle.Must(flow.Freeze(calibrated))(t), 5, 510), []float32{5, 5}, 1e-6, 0)
	near(t, "not for training", course(calibrate(t, cpu, prepare(t, identity(t), flow.Config{Global: spec}), pair(255, 0)), 5, 510), []float32{5, 5}, 1e-6, 0)
}

func TestAPreparedGraphSurvivesSaving(t *testing.T) {
	cpu, path := device(t, "cpu"), filepath.Join(t.TempDir(), "prepared.vkq")
	prepared := calibrate(t, cpu, prepare(t, convNet(t), flow.Config{Training: true, Milestones: &flow.Milestones{FreezeStatistics: new(9)}}), images(1))
	oracle.Must(0, prepared.Save(t.Context(), path))(t)
	opened := oracle.Must(graph.Open(path))(t)
	near(t, "prepared", run(t, cpu, opened, images(2), "logits"), run(t, cpu, prepared, images(2), "logits"), 0, 0)
	near(t, "converted", run(t, cpu, convert(t, opened), images(2), "logits"), run(t, cpu, convert(t, prepared), images(2), "logits"), 0, 0)
}

func TestDeadChannelsAndConstantData(t *testing.T) {
	var b graph.Builder
	g := oracle.Must(b.Build(b.Linear("y", input(&b, "x", 1, 2), b.Param("w", tensor.FromFloat32([]float32{0, 0, 1e-30, 0}, 2, 2)), none)))(t)
	cpu := device(t, "cpu")
	for _, spec := range []flow.Spec{{}, {Method: quant.Search, Observer: flow.Histogram}} {
		converted := convert(t, calibrate(t, cpu, prepare(t, g, flow.Config{Global: spec}), pair(3, 3), pair(3, 3)))
		_, scales, _, _ := oracle.Must(converted.Param(t.Context(), "w"))(t).Unpack()
		near(t, "scales", slices.Concat(scales, param(t, converted, "x.scale"), param(t, converted, "y.scale")), []float32{0x1p-23, 0x1p-23, 3.0 / 255, 0x1p-23}, 1e-6, 0)
		near(t, "y", run(t, cpu, converted, pair(3, 3), "y"), []float32{0, 0}, 0, 0)
	}
}
