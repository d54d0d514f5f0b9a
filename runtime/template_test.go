package runtime

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// convNet is a template that takes x [batch, height, width, 3] through a float conv, a conv of wide weights in the
// format, which is an integer one if that is int8, and a pooled head. Its shift is a constant of each size.
func convNet(t *testing.T, scheme string) *graph.Graph {
	input := ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "batch"}, {Symbol: "height"}, {Symbol: "width"}, {Size: 3}}}}
	w := ir.Window{Size: [2]int{3, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}}
	narrow, wide := oracle.Seeded(1, 0.25, 16, 27), quantized(t, oracle.Seeded(2, 0.125, 80, 144), scheme)
	lower := func(shapes map[string][]int) (*ir.Graph, error) {
		var b ir.Builder
		shape := shapes["x"]
		x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shape...)}})
		shift := b.Add(fmt.Sprint("shift", shape), ir.Param{Source: oracle.Seeded(3, 0.125, shape...)})
		x = b.Add("conv1", ir.Conv{Window: w, Groups: 1}, b.Add("shifted", ir.Add{}, x, shift), b.Add("w1", ir.Param{Source: narrow}))
		if x = b.Add("relu", ir.Map{Formula: ir.Arg(0).Do(ir.Greater, ir.Num(0)).Formula()}, x); wide.Format.Quantized() {
			x = b.Add("codes", ir.Encode{Scale: 0.04, Zero: -128, Lo: -128, Hi: 127}, x)
		}
		x = b.Add("conv2", ir.Conv{Window: w, Groups: 1, Bias: true}, x, b.Add("w2", ir.Param{Source: wide}), b.Add("bias", ir.Param{Source: oracle.Seeded(4, 1, 80)}))
		return b.Finish(b.Add("y", ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 3}, x))
	}
	return (*graph.Graph)(ir.SealNetwork(nil, nil, &ir.Template{Inputs: []*ir.Node{{Name: "x", Op: input, Type: input.Type}}, Outputs: []string{"y"}, Lower: lower}))
}

func images(batch, side int) tensors { return tensors{"x": oracle.Seeded(5, 1, batch, side, side, 3)} }

// learner is a template that gives y = x·wᵀ. With the output "next", which needs the input step [n], it also adds
// step to each row of the variable w [2, n].
func learner() *graph.Graph {
	const n = 4
	inputs := []*ir.Node{
		{Name: "x", Op: ir.Input{}, Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "m"}, {Size: n}}}},
		{Name: "step", Op: ir.Input{}, Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(1, n)}},
	}
	lower := func(shapes map[string][]int) (*ir.Graph, error) {
		var b ir.Builder
		input := func(name string) *ir.Node {
			return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shapes[name]...)}})
		}
		x, w := input("x"), b.Add("w", ir.Variable{Initial: tensor.FromFloat32(make([]float32, 2*n), 2, n)})
		y := b.Add("y", ir.Linear{}, x, w)
		w = b.Add("w.update", ir.Assign{With: "next"}, w, b.Add("moved", ir.Map{Formula: ir.Arg(0).Add(ir.Arg(1)).Formula()}, w, input("step")))
		cast := ir.Quantize{Format: tensor.Format{Code: tensor.E4M3, Scale: tensor.F32, Model: tensor.F32}, PowerOfTwo: true}
		return b.Finish(y, b.Add("next", ir.Linear{}, x, b.Add("cast", cast, w)))
	}
	return (*graph.Graph)(ir.SealNetwork(nil, nil, &ir.Template{Inputs: inputs, Outputs: []string{"y", "next"}, Lower: lower}))
}

func ones(shape ...int) *tensor.Tensor {
	return tensor.FromFloat32(slices.Repeat([]float32{1}, ir.Count(shape)), shape...)
}

// stepped checks that a learner has taken that many steps of 1.
func stepped(t *testing.T, s *Session, steps float32) {
	t.Helper()
	out := tensors{"y": {}}
	oracle.Must(0, s.RunInto(t.Context(), tensors{"x": ones(1, 4)}, out))(t)
	if got := oracle.Floats(out["y"]); !slices.Equal(got, []float32{4 * steps, 4 * steps}) {
		t.Fatalf("got %v after %v steps", got, steps)
	}
}

func step(s *Session, rows int) func(context.Context) error {
	return func(ctx context.Context) error {
		return second(s.Run(ctx, tensors{"x": ones(rows, 4), "step": ones(1, 4)}))
	}
}

func TestATemplateNamesTheInputThatDoesNotFit(t *testing.T) {
	d := device(t, "reference")
	s := oracle.Must(d.Load(t.Context(), convNet(t, "f32")))(t)
	for want, inputs := range map[string]tensors{
		"input x must be f32 [batch height width 3] with 3 on axis 3, not [1 6 6 4]": {"x": ones(1, 6, 6, 4)},
		"input x must be f32 [batch height width 3], not f32 [6 6 3]":                {"x": ones(6, 6, 3)},
		"input x must be f32 [batch height width 3] with no empty axis":              {"x": ones(0, 6, 6, 3)},
		"with input x [1 4 4 3]: node conv2 (Conv): an image of 2×2 is too small":    images(1, 4),
		"input x (f32 [batch height width 3]) is missing":                            {},
	} {
		oracle.Refused(t, second(s.Run(t.Context(), inputs)), want)
	}
	oracle.Must(s.Run(t.Context(), images(1, 5)))(t)
	oracle.Refused(t, second(d.Run(t.Context(), learner(), tensors{"x": ones(1, 4)})), "input step (f32 [1 4]) is missing")
}

func TestATemplateKeepsOnlyTheConstantsOfItsPrograms(t *testing.T) {
	m := &machine{gpus: []ir.Info{discrete}}
	s := oracle.Must(oracle.Must(m.open("gpu"))(t).Load(t.Context(), convNet(t, "int8")))(t)
	const shared = 3
	for side := 5; side < 15; side++ {
		oracle.Must(s.Run(t.Context(), images(1, side)))(t)
		if d := m.devices[0]; d.buffers != shared+d.programs || d.programs != min(side-4, maxPrograms) {
			t.Fatalf("%d sizes left %d programs and %d buffers", side-4, d.programs, d.buffers)
		}
	}
	m.faults["upload"] = ErrOutOfMemory
	if oracle.Must(s.Run(t.Context(), images(2, 5)))(t); m.devices[0].buffers != shared+1 {
		t.Errorf("making room left %d buffers", m.devices[0].buffers)
	}
	if oracle.Must(0, s.Close())(t); m.devices[0].buffers != 0 {
		t.Errorf("closing left %d buffers", m.devices[0].buffers)
	}
}

func TestATemplatesSteadyStateAllocatesNothing(t *testing.T) {
	for _, name := range []string{"cpu", "gpu"} {
		s := oracle.Must(device(t, name).Load(t.Context(), learner()))(t)
		ctx, small, large, out := t.Context(), tensors{"x": ones(1, 4), "step": ones(1, 4)}, tensors{"x": ones(2, 4), "step": ones(1, 4)}, tensors{"next": {}}
		var err error
		allocations := testing.AllocsPerRun(5, func() { err = cmp.Or(err, s.RunInto(ctx, large, out), s.RunInto(ctx, small, out)) })
		if stepped(t, s, 12); err != nil || allocations != 0 {
			t.Errorf("%s: two runs allocate %v times, with the error %v", name, allocations, err)
		}
	}
}

func TestVariablesAreLostWithTheDeviceAndSaySo(t *testing.T) {
	m, d, other := loaded(t, "gpu")
	s := oracle.Must(d.Load(t.Context(), learner()))(t)
	for rows := range 2 * maxPrograms {
		oracle.Must(0, step(s, 1+rows)(t.Context()))(t)
	}
	stepped(t, s, 2*maxPrograms)
	m.faults["run"] = errReset
	expectError(t, scales(t, other, 1, 3), ErrDeviceLost)
	expectError(t, second(s.Variables(t.Context())), ErrDeviceLost)
	stepped(t, s, 0)
}

func TestEachRunThatIsWatchedChangesVariablesOnce(t *testing.T) {
	for _, name := range []string{"cpu", "gpu"} {
		s := oracle.Must(tunable(t, name).Load(t.Context(), learner()))(t)
		oracle.Must(0, step(s, 1)(t.Context()))(t)
		c := oracle.Must(s.Compare(t.Context(), CompareOptions{Against: "cpu"}, func(ctx context.Context) error {
			return cmp.Or(step(s, 1)(ctx), step(s, 2)(ctx))
		}))(t)
		if blames(t, c); len(c.Nodes) != 5 || *node(t, c, "next").DriftSQNR != 300 {
			t.Errorf("%s: got %+v", name, c.Nodes)
		}
		if stepped(t, s, 3); name == "gpu" {
			tuning := oracle.Must(s.Tune(t.Context(), []TunePhase{{Run: step(s, 1)}}))(t)
			if stepped(t, s, 4); !tuning.OK || !tuning.Complete {
				t.Errorf("got %+v", tuning)
			}
		}
	}
}

func TestAFaultInANetworkIsNamedAndItsCaseReplays(t *testing.T) {
	net := &Case{Graph: convNet(t, "int8,row"), Unquantized: convNet(t, "f32"), Inputs: images(2, 6)}
	training := &Case{Graph: learner(), Inputs: tensors{"x": ones(2, 4), "step": ones(1, 4)}}
	for _, name := range []string{"reference", "cpu", "gpu"} {
		d := device(t, name)
		sound := oracle.Must(d.Compare(t.Context(), net, CompareOptions{Against: "cpu"}))(t)
		if blames(t, sound); *node(t, sound, "conv1").QuantizationSQNR != 300 || math.Abs(*node(t, sound, "y").QuantizationSQNR-45) > 15 {
			t.Errorf("%s: quantizing leaves conv1 at %v dB and y at %v", name, *node(t, sound, "conv1").QuantizationSQNR, *node(t, sound, "y").QuantizationSQNR)
		}
		for layer, c := range map[string]*Case{"conv1": net, "relu": net, "conv2": net, "y": net, "w.update": training, "next": training} {
			t.Run(name+"/"+layer, func(t *testing.T) {
				ctx := nudged(t.Context(), layer)
				found := oracle.Must(d.Compare(ctx, c, CompareOptions{}))(t)
				blames(t, found, layer)
				saved := replayed(t, found.Case)
				blames(t, oracle.Must(d.Compare(ctx, saved, CompareOptions{}))(t), layer)
				blames(t, oracle.Must(d.Compare(t.Context(), saved, CompareOptions{}))(t))
				if w := unseal(saved.Graph).Find("w2"); w != nil && w.Type.Shape[0].Size != 16 {
					t.Errorf("the case keeps weights of %v", w.Type)
				}
			})
		}
	}
}

func TestATemplateIsProfiledAndSavedAtItsInputsSizes(t *testing.T) {
	d, c := device(t, "reference"), &Case{Graph: convNet(t, "int8,row"), Inputs: images(2, 6)}
	p := oracle.Must(d.Profile(t.Context(), c))(t)
	conv := p.Layers[slices.IndexFunc(p.Layers, func(r ProfileRow) bool { return r.Name == "conv2" })]
	if want := int64(conv.Calls) * 2 * 2 * 2 * 80 * (2*144 + 1); conv.Flops != want {
		t.Errorf("the conv counts %d operations, want %d", conv.Flops, want)
	}
	saved := replayed(t, c)
	got, want := oracle.Must(d.Run(t.Context(), saved.Graph, saved.Inputs))(t), oracle.Must(d.Run(t.Context(), c.Graph, c.Inputs))(t)
	if !slices.Equal(got["y"].Data, want["y"].Data) {
		t.Error("the saved case gives other bits")
	}
}
