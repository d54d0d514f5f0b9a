package train

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func second[T any](_ T, err error) error { return err }

var infinity, notANumber = float32(math.Inf(1)), float32(math.NaN())

// spoilt returns the inputs of a step, with one value of x replaced.
func spoilt(m model, value float32) tensors {
	inputs := m.inputs(0)
	oracle.Floats(inputs["x"])[3] = value
	return inputs
}

func TestWhichConstantsTrain(t *testing.T) {
	var b net
	x := b.Div("normal", b.Sub("centred", b.batch("x", tensor.F32, 3), b.weight("mean", 3)), b.Param("deviation", filled(2, 3)))
	x = b.Add("masked", x, b.Param("mask", tensor.FromFloat32([]float32{0, -1e9, 0})))
	x = b.Mul("dropped", x, b.Param("keep", tensor.FromFloat32([]float32{1, 0, 1})))
	x = b.Mul("scaled", b.Add("shifted", x, b.Param("shift", filled(0, 3))), b.weight("temperature", 1))
	x = b.Linear("packed", x, b.Param("codes", oracle.Must(quant.Quantize(named("codes", 1, 4, 3), "int4,row", quant.MinMax))(t)), graph.Value{})
	x = b.Add("biased", b.MatMul("product", x, b.Transpose("turned", b.weight("layers.1.w", 1, 4), 1, 0)), b.weight("layers.10.bias", 1))
	g, d := oracle.Must(b.Build(b.Mean("loss", x), b.linear("aside", x, 1, 2)))(t), open(t, "cpu")
	for want, opts := range map[string]Options{
		"layers.1.w layers.10.bias shift": {},
		"layers.10.bias shift":            {Freeze: []string{"layers.1"}},
		"mean temperature":                {Weights: []string{"temp*", "mean", "temperature", "shift"}, Freeze: []string{"shift"}},
	} {
		trainer, before := start(t, d, g, opts), constants(t, g)
		oracle.Must(trainer.Step(t.Context(), tensors{"x": named("x", 1, 2, 3)}))(t)
		var moved []string
		for name, after := range current(t, trainer) {
			if !reflect.DeepEqual(after, before[name]) {
				moved = append(moved, name)
			}
		}
		if slices.Sort(moved); strings.Join(moved, " ") != want || !slices.Equal(trainer.Weights(), moved) {
			t.Errorf("%+v chose %v and moved %v, want %s", opts, trainer.Weights(), moved, want)
		}
	}
}

func TestAWeightMayBeATargetButAStatisticNeverTrains(t *testing.T) {
	var b net
	w, d := b.weight("w", 2, 3), open(t, "cpu")
	y := b.Mean("y", b.Linear("layer", b.batch("x", tensor.F32, 3), w, graph.Value{}))
	anchored := oracle.Must(b.Build(b.Add("loss", y, b.MeanSquaredError("anchor", b.Param("start", filled(1, 2, 3)), w))))(t)
	if got := start(t, d, anchored, Options{}).Weights(); !slices.Contains(got, "w") {
		t.Errorf("%v train", got)
	}
	if got := start(t, d, conv.build(t), Options{Weights: []string{"norm"}, FreezeStatistics: true}).Weights(); len(got) != 2 {
		t.Errorf("%v train, want the gain and the shift", got)
	}
}

func TestFreezingChangesNoOtherGradient(t *testing.T) {
	d := open(t, "cpu")
	for m, frozen := range map[*model][]string{&conv: {"grouped.weight", "head"}, &gpt: {"tokens", "norm1", "up.weight"}} {
		expectGradients(t, start(t, d, m.build(t), Options{Freeze: frozen}), *m, "gradient", 100)
	}
}

func TestFrozenStatisticsAreThoseOfInference(t *testing.T) {
	d, g := open(t, "cpu"), conv.build(t)
	trainer := start(t, d, g, Options{FreezeStatistics: true})
	got, want := oracle.Must(trainer.Step(t.Context(), conv.inputs(0)))(t), oracle.Must(d.Run(t.Context(), g, conv.inputs(0)))(t)
	(&agreement{least: 100}).check(t, "the loss", []float32{got.Loss}, oracle.Floats(want["loss"]))
	if after := current(t, trainer); !reflect.DeepEqual(after["norm.mean"], constants(t, g)["norm.mean"]) {
		t.Errorf("the mean became %v", oracle.Floats(after["norm.mean"]))
	}
}

func TestTrainedGraphGivesTheNextLossAndKeepsItsTypes(t *testing.T) {
	d := open(t, "cpu")
	g, inputs := oneLayer(t)
	trainer := start(t, d, g, Options{Rate: 0.01, Outputs: []string{"y", "loss"}})
	first := oracle.Must(trainer.Step(t.Context(), inputs))(t)
	trained := oracle.Must(trainer.Graph(t.Context()))(t)
	got, next := oracle.Must(d.Run(t.Context(), trained, inputs))(t), oracle.Must(trainer.Step(t.Context(), inputs))(t)
	(&agreement{least: 60}).check(t, "y", oracle.Floats(got["y"]), oracle.Floats(next.Outputs["y"]))
	if format := constants(t, trained)["w"].Format; format.Code != tensor.BF16 || next.Loss >= first.Loss || oracle.Floats(next.Outputs["loss"])[0] != next.Loss {
		t.Errorf("w is %v, and the loss went from %v to %v", format, first.Loss, next.Loss)
	}
}

func TestAllowAndDenyChooseWhatRounds(t *testing.T) {
	d, g := open(t, "cpu"), mlp.build(t)
	gradients := func(mixed *Mixed) tensors {
		return oracle.Must(start(t, d, g, Options{Mixed: mixed, LossScaling: &LossScaling{Initial: 1}}).Gradients(t.Context(), mlp.inputs(0)))(t).Gradients
	}
	rounded := func(mixed *Mixed) (names []string) {
		all := gradients(mixed)
		for _, name := range []string{"first", "second", "last"} {
			if !slices.ContainsFunc(oracle.Floats(all[name+".weight"]), func(x float32) bool { return tensor.F16.Round(x) != x }) {
				names = append(names, name)
			}
		}
		return names
	}
	if got := rounded(&Mixed{Allow: []string{"second"}, Deny: []string{"sec*"}}); !slices.Equal(got, []string{"first", "last"}) {
		t.Errorf("the layers %v have f16 gradients", got)
	}
	if !reflect.DeepEqual(gradients(&Mixed{Deny: []string{"Linear"}}), gradients(nil)) {
		t.Error("denying every product is not f32")
	}
	if reflect.DeepEqual(gradients(&Mixed{Allow: []string{"Sub"}}), gradients(&Mixed{})) {
		t.Error("allowing Sub changed nothing")
	}
	// Integers, statistics and shapes pass through the roundings.
	for _, m := range []model{conv, gpt} {
		expectGradients(t, start(t, d, m.build(t), Options{Mixed: &Mixed{Allow: []string{"*"}}, LossScaling: &LossScaling{Initial: 64}}), m, "gradient", 20)
	}
}

func TestLossScaleFollowsItsSchedule(t *testing.T) {
	s := oracle.Must(newScaler(LossScaling{}))(t)
	for _, c := range []struct {
		pattern string
		want    float32
	}{{strings.Repeat(".", 999) + "x.x.", 32768}, {strings.Repeat(".", 999), 65536}, {"xxx", 65536 * 0.8}, {strings.Repeat("x", 200), 1}} {
		for _, step := range c.pattern {
			s.note(step == 'x')
		}
		if s.scale != c.want {
			t.Errorf("after %d more steps the scale is %v, want %v", len(c.pattern), s.scale, c.want)
		}
	}
	s = oracle.Must(newScaler(LossScaling{Initial: 0x1p127, GrowAfter: 1}))(t)
	if s.note(false); s.scale != 0x1p127 {
		t.Errorf("the scale grew to %v", s.scale)
	}
}

func TestLossScaleShrinksUntilF16Trains(t *testing.T) {
	trainer := start(t, open(t, "cpu"), gpt.build(t), Options{Rate: 0.02, Mixed: &Mixed{}, LossScaling: &LossScaling{Initial: 0x1p22, ShrinkAfter: 1}})
	if r := oracle.Must(trainer.Step(t.Context(), gpt.inputs(0)))(t); !r.Overflow || r.Scale != 0x1p22 {
		t.Errorf("the first step gave %+v", r)
	}
	expectLearning(t, trainer, gpt.inputs(0))
}

// The steps after a bad one would differ if it had touched a weight, a moment, a statistic or the count of steps.
func TestABadStepChangesNothing(t *testing.T) {
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		for _, scaling := range []*LossScaling{nil, {}} {
			var ends []tensors
			for _, bad := range []bool{false, true} {
				trainer := start(t, d, conv.build(t), Options{Optimizer: AdamW{Beta1: 0.8, Beta2: 0.99, WeightDecay: 0.1}, LossScaling: scaling})
				oracle.Must(trainer.Step(t.Context(), conv.inputs(0)))(t)
				if bad {
					oracle.Refused(t, second(trainer.Step(t.Context(), spoilt(conv, notANumber))), "input x has a NaN at element 3")
					if r, err := trainer.Step(t.Context(), spoilt(conv, infinity)); scaling == nil {
						oracle.Refused(t, err, "output loss is NaN", "input x has an infinity")
					} else if err != nil || !r.Overflow {
						t.Errorf("got %+v and %v", r, err)
					}
				}
				oracle.Must(trainer.Step(t.Context(), conv.inputs(1)))(t)
				ends = append(ends, current(t, trainer))
			}
			if !reflect.DeepEqual(ends[0], ends[1]) {
				t.Errorf("with loss scaling %v, the bad steps left a trace", scaling)
			}
		}
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	d, g := open(t, "cpu"), mlp.build(t)
	for want, opts := range map[string]Options{
		`no output "lost": it gives [loss last]`: {Loss: "lost"},
		`no output "relu"`:                       {Outputs: []string{"relu"}},
		"learning rate":                          {Rate: math.NaN()},
		"SGD":                                    {Optimizer: SGD{Momentum: -1}},
		"betas":                                  {Optimizer: AdamW{Beta2: 1}},
		"not a *train.SGD":                       {Optimizer: (*SGD)(nil)},
		`"firs" in Freeze matches nothing`:       {Freeze: []string{"firs"}},
		`"[" in Weights matches nothing`:         {Weights: []string{"["}},
		"no float weights":                       {Freeze: []string{"*"}},
		"f16 or bf16, not int8":                  {Mixed: &Mixed{Type: tensor.Int8}},
		`"Softmax" in Allow or Deny`:             {Mixed: &Mixed{Deny: []string{"Softmax"}}},
		"loss scaling":                           {LossScaling: &LossScaling{Initial: infinity}},
		"casts nothing":                          {Float8: &Float8{}},
		"e4m3 or e5m2, not none":                 {Float8: &Float8{Output: Product{Input: Cast{Rowwise: true}}}},
		"does not read":                          {Float8: &Float8{Output: Tensorwise().InputGradient}},
		`"relu" in Skip`:                         {Float8: &Float8{Output: Tensorwise().Output, Skip: []string{"relu"}}},
	} {
		oracle.Refused(t, second(New(t.Context(), d, g, opts)), want)
	}
	oracle.Refused(t, second(New(t.Context(), d, nil, Options{})), "graph")
	oracle.Refused(t, second(New(t.Context(), nil, g, Options{})), "closed")
	oracle.Refused(t, second(New(t.Context(), d, ties.build(t), Options{Float8: Rowwise()})), "no linear layer")
}

func TestBadGraphsAreRefused(t *testing.T) {
	d := open(t, "cpu")
	for want, define := range map[string]func(b *net, x graph.Value) graph.Value{
		"output y must be one float": func(b *net, x graph.Value) graph.Value { return b.linear("y", x, 2, 2) },
		"element 0 of w is NaN": func(b *net, x graph.Value) graph.Value {
			return b.Sum("y", b.Linear("product", x, b.Param("w", filled(notANumber, 2, 2)), graph.Value{}))
		},
		"no gradient reaches a weight": func(b *net, x graph.Value) graph.Value {
			return b.Sum("y", b.Cast("number", b.ArgMax("best", b.linear("scores", x, 2, 2)), tensor.F32))
		},
		"element 0 of limit is NaN": func(b *net, x graph.Value) graph.Value {
			return b.Sum("y", b.Div("ratio", b.linear("product", x, 2, 2), b.Param("limit", filled(notANumber, 2))))
		},
		"node product passes no gradient, since its operand codes is quantized": func(b *net, x graph.Value) graph.Value {
			return b.Sum("y", b.linear("product", b.Quantize("codes", x, tensor.E4M3, tensor.Block{}), 2, 2))
		},
		"node codes (Quantize) has no gradient": func(b *net, x graph.Value) graph.Value {
			return b.Sum("y", b.linear("second", b.Quantize("codes", b.linear("first", x, 2, 2), tensor.E4M3, tensor.Block{}), 2, 2))
		},
		"node norm (BatchNormalization): both": func(b *net, x graph.Value) graph.Value {
			both := b.Param("both", filled(1, 2))
			return b.Sum("y", b.BatchNorm("norm", x, b.weight("weight", 2), b.weight("bias", 2), both, both, 0))
		},
	} {
		var b net
		g := oracle.Must(b.Build(define(&b, b.Input("x", tensor.F32, graph.Size(3), graph.Size(2)))))(t)
		oracle.Refused(t, second(New(t.Context(), d, g, Options{})), want)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	g := mlp.build(t)
	trainer, good := start(t, open(t, "cpu"), g, Options{}), mlp.inputs(0)
	for want, inputs := range map[string]tensors{
		"input y":                       {"x": good["x"]},
		"input x must be":               {"x": good["y"], "y": good["y"]},
		"input x: a f32 tensor":         {"x": {Shape: []int{5, 7}, Format: good["x"].Format, Data: []byte{1, 2, 3}}, "y": good["y"]},
		`no input "z"`:                  {"x": good["x"], "y": good["y"], "z": good["y"]},
		"loss is +Inf for the inputs [": {"x": good["x"], "y": filled(1e30, 5, 3)},
	} {
		oracle.Refused(t, second(trainer.Step(t.Context(), inputs)), want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, want := range map[context.Context]string{nil: "nil", cancelled: "cancel"} {
		oracle.Refused(t, second(trainer.Step(ctx, good)), want)
	}
	if oracle.Refused(t, trainer.SetRate(-1), "learning rate"); !reflect.DeepEqual(current(t, trainer), constants(t, g)) {
		t.Error("a weight changed")
	}
	oracle.Must(0, trainer.Close())(t)
	for _, closed := range []*Trainer{trainer, {}, nil} {
		for _, err := range []error{second(closed.Step(t.Context(), good)), second(closed.Gradients(t.Context(), good)), second(closed.Graph(t.Context())), closed.SetRate(1)} {
			if !errors.Is(err, runtime.ErrClosed) || closed.Close() != nil {
				t.Errorf("got %v", err)
			}
		}
	}
}

func TestALostDeviceEndsTraining(t *testing.T) {
	trainer := start(t, open(t, "cpu"), mlp.build(t), Options{})
	oracle.Refused(t, trainer.use(func() error { return runtime.ErrDeviceLost }), "lost")
	oracle.Refused(t, second(trainer.Step(t.Context(), mlp.inputs(0))), "lost", "new trainer")
}
