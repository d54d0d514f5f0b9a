package runtime

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	authored "github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/plant"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/tensor"
)

// nudged returns a context under which the last element of a node's result is wrong.
func nudged(ctx context.Context, name string) context.Context {
	return plant.Change(ctx, name, func(_ *ir.Step, _ ir.Probe, result []float32) error {
		result[len(result)-1] += 0.01
		return nil
	})
}

func replayed(t *testing.T, c *Case) *Case {
	t.Helper()
	path := filepath.Join(t.TempDir(), "case")
	oracle.Must(0, c.Save(t.Context(), path))(t)
	return oracle.Must(ReadCase(path))(t)
}

func TestAFaultHasTheNameThatTheAuthorGaveItsLayer(t *testing.T) {
	build := func(net func(*graph.Builder, testnets.Weights) graph.Value) *graph.Graph {
		var b graph.Builder
		return oracle.Must(b.Build(net(&b, nil)))(t)
	}
	tokens, _ := testnets.GPTInputs(1, 2, 5)
	conv := &Case{Graph: build(testnets.ConvNet), Inputs: tensors{"x": testnets.Seeded("x", 2, 3, 8, 6)}}
	gpt := &Case{Graph: build(testnets.GPT), Inputs: tokens}
	for _, name := range []string{"cpu", "gpu"} {
		d := device(t, name)
		for layer, c := range map[string]*Case{"conv2": conv, "pool": conv, "logits": conv, "blocks.1.up": gpt, "blocks.0.norm2": gpt} {
			t.Run(name+"/"+layer, func(t *testing.T) {
				found := oracle.Must(d.Compare(nudged(t.Context(), layer), c, CompareOptions{}))(t)
				blames(t, found, layer)
				blames(t, oracle.Must(d.Compare(nudged(t.Context(), layer), replayed(t, found.Case), CompareOptions{}))(t), layer)
			})
		}
	}
}

// gram gives x the shape that an input holds, and multiplies that by its own transpose.
func gram(t *testing.T) *graph.Graph {
	return (*graph.Graph)(oracle.Must(lower.Seal(&authored.Network{
		Opset:   21,
		Inputs:  []authored.Port{{Name: "x", Elem: authored.F32, Shape: []authored.Dim{{Size: 12}}}, {Name: "shape", Elem: authored.Int64, Shape: []authored.Dim{{Size: 2}}}},
		Outputs: []authored.Port{{Name: "y", Elem: authored.F32}},
		Nodes: []*authored.Node{
			{Name: "rows", Op: "Reshape", Inputs: []string{"x", "shape"}, Outputs: []string{"rows"}},
			{Name: "y", Op: "Gemm", Inputs: []string{"rows", "rows"}, Outputs: []string{"y"}, Attrs: authored.Attrs{"transB": 1}},
		},
	}))(t))
}

func TestEveryKindOfRunFollowsAnInputThatDecidesShapes(t *testing.T) {
	g := gram(t)
	for _, name := range []string{"cpu", "gpu"} {
		d := tunable(t, name)
		s := oracle.Must(d.Load(t.Context(), g))(t)
		// The caller changes one tensor in place.
		inputs := tensors{"x": ones(12), "shape": tensor.FromInt32([]int32{0, -1})}
		work := func(ctx context.Context) error {
			for _, rows := range []int{2, 3, 2} {
				indices(inputs["shape"])[0] = int32(rows)
				out, err := s.Run(ctx, inputs)
				if err != nil {
					return err
				}
				if want := slices.Repeat([]float32{12 / float32(rows)}, rows*rows); !slices.Equal(oracle.Floats(out["y"]), want) {
					t.Errorf("%s: %d rows gave %v", name, rows, oracle.Floats(out["y"]))
				}
			}
			return nil
		}
		if oracle.Must(0, work(t.Context()))(t); len(s.programs) != 2 {
			t.Errorf("%s: two settings made %d programs", name, len(s.programs))
		}
		c := oracle.Must(s.Compare(t.Context(), CompareOptions{Unquantized: g}, work))(t)
		if blames(t, c); *node(t, c, "y").DriftSQNR != 300 || *node(t, c, "y").QuantizationSQNR != 300 {
			t.Errorf("%s: got %+v", name, c.Nodes)
		}
		d.ceilings = &Ceilings{} // measuring them is slow
		p := oracle.Must(s.Profile(t.Context(), []Phase{{Run: work}}))(t)
		if !slices.ContainsFunc(p.Layers, func(r ProfileRow) bool { return r.Flops == 2*12*(2+3+2) }) {
			t.Errorf("%s: got %+v", name, p.Layers)
		}
		if tuning := oracle.Must(s.Tune(t.Context(), []TunePhase{{Run: work}}))(t); !tuning.OK || !tuning.Complete {
			t.Errorf("%s: got %+v", name, tuning)
		}
		saved := replayed(t, &Case{Graph: g, Inputs: inputs})
		if y := oracle.Must(d.Run(t.Context(), saved.Graph, saved.Inputs))(t)["y"]; !slices.Equal(oracle.Floats(y), []float32{6, 6, 6, 6}) {
			t.Errorf("%s: the saved case gave %v", name, oracle.Floats(y))
		}
		oracle.Refused(t, second(s.Run(t.Context(), tensors{"x": ones(12)})), "input shape (int32 [2]) is missing")
		oracle.Refused(t, second(s.Run(t.Context(), tensors{"x": ones(12), "shape": tensor.FromInt32([]int32{5, 5})})), "with input shape = [5 5]: node rows (Reshape)")
	}
}
