package flow_test

import (
	"context"
	"math"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

var nan, infinity = float32(math.NaN()), float32(math.Inf(1))

func TestBadConfigurations(t *testing.T) {
	global := func(s flow.Spec) flow.Config { return flow.Config{Global: s} }
	for want, config := range map[string]flow.Config{
		`ByName["conv"] matches no node`:        {ByName: map[string]flow.Spec{"conv": {}}},
		`ByOp["Embedding"] matches no node`:     {ByOp: map[string]flow.Spec{"Embedding": {}}},
		`the skip pattern "head" matches no`:    {Skip: []string{"skip_quant", "head"}},
		`the skip pattern "" matches no`:        {Skip: []string{""}},
		`ByName["conv1"]: scheme "int9"`:        {ByName: map[string]flow.Spec{"conv1": {Scheme: "int9"}}},
		"nothing to quantize":                   global(flow.Spec{Scheme: "stored"}),
		`the scheme "f16" has no codes`:         global(flow.Spec{Scheme: "f16"}),
		"cannot be int4,block=8":                global(flow.Spec{Scheme: "int4,block=8"}),
		"without offsets":                       global(flow.Spec{Scheme: "int4,offset"}),
		`not "gptq"`:                            global(flow.Spec{Method: quant.GPTQ}),
		`activations have no observer "absmax"`: global(flow.Spec{Observer: flow.AbsMax}),
		`weights have no observer "histogram"`:  global(flow.Spec{WeightObserver: flow.Histogram}),
		`the scheme "int4" needs act=`:          global(flow.Spec{Scheme: "int4", Observer: flow.MinMax}),
		"histogram is for int8":                 global(flow.Spec{Scheme: "fp8,act=e4m3", Observer: flow.Histogram}),
		"absmax needs sym and 2 bits":           global(flow.Spec{Scheme: "int1", WeightObserver: flow.AbsMax}),
		"act-group needs the observer dynamic":  global(flow.Spec{Scheme: "int8,act=int8,act-group=32"}),
		"drop Symmetric":                        global(flow.Spec{Observer: flow.Dynamic, Symmetric: true}),
		"search goes with neither training":     {Global: flow.Spec{Method: quant.Search}, Training: true},
		"milestones are for training":           {Milestones: &flow.Milestones{}},
		"a milestone is negative":               {Milestones: &flow.Milestones{Quantize: -1}, Training: true},
		"must start before they freeze":         {Milestones: &flow.Milestones{FreezeObservers: new(0)}, Training: true},
	} {
		oracle.Refused(t, second(flow.Prepare(convNet(t), config)), want)
	}
}

func TestBadWeights(t *testing.T) {
	for _, c := range []struct {
		name  string
		value float32
		want  string
	}{
		{"conv2.weight", nan, "node conv2 (Conv): conv2.weight: element 3 is NaN"},
		{"logits.weight", infinity, "node logits (vkquant.Linear): logits.weight: element 3 is +Inf"},
		{"norm.variance", nan, "node norm (BatchNormalization): norm.variance: element 3 is NaN"},
	} {
		var b graph.Builder
		g := oracle.Must(b.Build(testnets.ConvNet(&b, func(name string, shape ...int) tensor.Source {
			w := testnets.Seeded(name, shape...)
			if name == c.name {
				oracle.Floats(w)[3] = c.value
			}
			return w
		})))(t)
		oracle.Refused(t, second(flow.Prepare(g, flow.Config{})), c.want)
	}
	var b graph.Builder
	huge := oracle.Must(b.Build(b.Linear("y", input(&b, "x", 1, 1), b.Param("w", tensor.FromFloat32([]float32{1e9}, 1, 1)), none)))(t)
	oracle.Refused(t, second(flow.Convert(prepare(t, huge, flow.Config{Global: flow.Spec{Scheme: "int8,scale=f16"}}))), "node y", "w: its values are too large")
}

func TestBadCalibration(t *testing.T) {
	cpu := device(t, "cpu")
	spoiled := func(value float32) tensors {
		batch := images(1)
		oracle.Floats(batch["x"])[5] = value
		return batch
	}
	for _, observer := range []flow.Observer{flow.MinMax, flow.Histogram} {
		prepared := prepare(t, convNet(t), flow.Config{Global: flow.Spec{Observer: observer}})
		for want, batch := range map[string]tensors{
			"input x: element 5 is NaN":                            spoiled(nan),
			"node x.fake (vkquant.FakeQuantize): x reaches +Inf":   spoiled(infinity),
			"input x must be f32 [batch 3 height width] with 3 on": {"x": oracle.Seeded(1, 1, 2, 4, 8, 8)},
			"node pool (MaxPool)":                                  {"x": oracle.Seeded(1, 1, 2, 3, 1, 1)},
			`no input "y"`:                                         {"x": images(1)["x"], "y": images(1)["x"]},
			"input x: ":                                            {"x": nil},
			"input x (f32 [batch 3 height width]) is missing":      nil,
		} {
			oracle.Refused(t, second(flow.Calibrate(t.Context(), cpu, prepared, []tensors{images(1), batch})), "calibration batch 1: ", want)
		}
		oracle.Refused(t, second(flow.Calibrate(t.Context(), cpu, prepared, nil)), "the calibration set is empty")
		oracle.Refused(t, second(flow.Calibrate(t.Context(), nil, prepared, []tensors{images(1)})), "closed")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		oracle.Refused(t, second(flow.Calibrate(ctx, cpu, prepared, []tensors{images(1)})), "canceled")
	}
}

func TestStepsOutOfOrder(t *testing.T) {
	g := convNet(t)
	prepared := prepare(t, g, flow.Config{})
	for _, step := range []func(*graph.Graph) (*graph.Graph, error){flow.Convert, flow.Freeze} {
		oracle.Refused(t, second(step(prepared)), "node x.fake", "the observer of x has seen no data")
		oracle.Refused(t, second(step(g)), "call flow.Prepare first")
		oracle.Refused(t, second(step(nil)), "not a network")
	}
	oracle.Refused(t, second(flow.Prepare(new(graph.Graph), flow.Config{})), "not a network")
	oracle.Refused(t, second(flow.Prepare(prepared, flow.Config{})), "prepared already")
	oracle.Refused(t, second(flow.Prepare(convert(t, prepare(t, g, flow.Config{Global: flow.Spec{Scheme: "int8"}})), flow.Config{})), "nothing to quantize")

	var b graph.Builder
	scored := oracle.Must(b.Build(b.Sum("loss", b.Linear("y", input(&b, "x", 1, 2), b.Param("w", oracle.Seeded(1, 1, 2, 2)), none))))(t)
	tr, err := train.New(t.Context(), device(t, "cpu"), prepare(t, scored, flow.Config{}), train.Options{})
	if err == nil {
		_, err = tr.Step(t.Context(), pair(1, 2))
	}
	oracle.Refused(t, err, "node w.fake", "not prepared for training")
}
