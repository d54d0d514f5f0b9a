package flow_test

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/tensor"
)

func int32Constants(g *graph.Graph) []string {
	return slices.DeleteFunc(g.Params(), func(name string) bool { return networkOf(g).Constants[name].Elem != network.Int32 })
}

func TestBiasesRoundToTheGridOfTheSums(t *testing.T) {
	cpu := device(t, "cpu")
	layer := func(bias ...float32) *graph.Graph {
		var b graph.Builder
		w := b.Param("w", tensor.FromFloat32([]float32{127, 0, 0, 254}, 2, 2))
		g := oracle.Must(b.Build(b.Linear("y", input(&b, "x", 1, 2), w, b.Param("bias", tensor.FromFloat32(bias)))))(t)
		config := flow.Config{Global: flow.Spec{WeightObserver: flow.AbsMax, InputsOnly: true}}
		return oracle.Must(flow.RoundBiases(convert(t, calibrate(t, cpu, prepare(t, g, config), pair(0, 127.5)))))(t)
	}
	// The input's scale is ½, and the weights' are 1 and 2.
	near(t, "the scales", param(t, layer(1.3, -2.5), "bias.scale"), []float32{0.5, 1}, 0, 0)
	near(t, "y", run(t, cpu, layer(1.3, -2.5), pair(1, 1), "y"), []float32{128.5, 252}, 0, 0)
	near(t, "too large", run(t, cpu, layer(1.25, 3e9), pair(0, 0), "y"), []float32{1.25, 3e9}, 0, 0)

	ids := tensors{"ids": tensor.FromInt32([]int32{3, 19})}
	for _, c := range []struct {
		g      *graph.Graph
		batch  tensors
		scheme string
		want   []string
	}{
		{convNet(t), images(1), "int8,tensor,act=int8", []string{"conv1.bias", "conv2.bias", "conv3.bias", "logits.bias"}},
		{convNet(t), images(1), "int8", nil},
		{convNet(t), images(1), "int8,group=2,act=int8", nil},
		{convNet(t), images(1), "e4m3,act=e4m3", nil},
		{imported(t, network.F32), ids, "int4,row,act=int8", []string{"bias"}},
	} {
		converted := convert(t, calibrate(t, cpu, prepare(t, c.g, flow.Config{Global: flow.Spec{Scheme: c.scheme}}), c.batch))
		rounded := oracle.Must(flow.RoundBiases(converted))(t)
		if got := int32Constants(rounded); !slices.Equal(got, c.want) || len(int32Constants(converted)) > 0 {
			t.Errorf("%s: the int32 constants are %q, want %q, and none before", c.scheme, got, c.want)
		}
		if db := sqnr(run(t, cpu, rounded, c.batch, "logits"), run(t, cpu, converted, c.batch, "logits")); !(db > 30) {
			t.Errorf("%s: rounding left %.1f dB", c.scheme, db)
		}
	}
}

func TestADeadChannelKeepsItsBiasAsACode(t *testing.T) {
	var b graph.Builder
	w, bias := b.Param("w", tensor.FromFloat32([]float32{1, -1, 1e-5, 1e-9}, 2, 2, 1, 1)), b.Param("bias", tensor.FromFloat32([]float32{0.5, 7.5}))
	g := oracle.Must(b.Build(b.Conv("y", input(&b, "x", 1, 2, 1, 1), w, bias, graph.ConvOptions{})))(t)
	cpu, batch := device(t, "cpu"), tensors{"x": tensor.FromFloat32([]float32{1, 0}, 1, 2, 1, 1)}
	converted := convert(t, calibrate(t, cpu, prepare(t, g, flow.Config{Global: flow.Spec{InputsOnly: true}}), batch))
	rounded := oracle.Must(flow.RoundBiases(converted))(t)
	if got := int32Constants(rounded); len(got) != 1 {
		t.Errorf("the int32 constants are %q", got)
	}
	near(t, "y", run(t, cpu, rounded, batch, "y"), run(t, cpu, converted, batch, "y"), 0, 2e-5)
}
