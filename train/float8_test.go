package train

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/cpu"
	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

var llamaTokens = flag.Int("llama-tokens", 0, "run TestLlamaFeedForward at dim 4096 and hidden 14336, with this many tokens")

var recipes = []struct {
	name string
	make func() *Float8
}{{"tensorwise", Tensorwise}, {"rowwise", Rowwise}, {"rowwise_with_gw_hp", RowwiseWithGWHP}}

func bf16(t *testing.T, x *tensor.Tensor) *tensor.Tensor { return oracle.Must(x.Cast(tensor.BF16))(t) }

// As in torchao's own test, the input is normal, the weights are as nn.Linear starts them, and the loss is the output's sum.
func TestLlamaFeedForward(t *testing.T) {
	tokens, dim, hidden := 32, 64, 224
	if *llamaTokens > 0 {
		tokens, dim, hidden = *llamaTokens, 4096, 14336
	}
	random := rand.New(rand.NewPCG(1, 2))
	matrix := func(rows, cols int, next func() float64) *tensor.Tensor {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = float32(next())
		}
		return tensor.FromFloat32(values, rows, cols)
	}
	var b net
	layer := func(name string, x graph.Value, inputs, outputs int) graph.Value {
		w := matrix(outputs, inputs, func() float64 { return (2*random.Float64() - 1) / math.Sqrt(float64(inputs)) })
		return b.Linear(name, x, b.Param(name+".weight", bf16(t, w)), graph.Value{})
	}
	x := b.Cast("narrow", b.batch("x", tensor.F32, dim), tensor.BF16)
	y := layer("down", b.Mul("gated", b.SiLU("silu", layer("gate", x, dim, hidden)), layer("up", x, dim, hidden)), hidden, dim)
	g, inputs := oracle.Must(b.Build(b.Sum("loss", y), y))(t), tensors{"x": matrix(tokens, dim, random.NormFloat64)}

	onDevices(t, func(t *testing.T, d *runtime.Device) {
		results := func(t *testing.T, recipe *Float8) tensors {
			trainer := oracle.Must(New(t.Context(), d, g, Options{Outputs: []string{"down"}, Float8: recipe}))(t)
			r := oracle.Must(trainer.Gradients(t.Context(), inputs))(t)
			r.Gradients["output"] = r.Outputs["down"]
			return oracle.Must(r.Gradients, trainer.Close())(t)
		}
		want := results(t, nil)
		for _, recipe := range recipes {
			t.Run(recipe.name, func(t *testing.T) {
				got := results(t, recipe.make())
				for _, name := range []string{"output", "gate.weight", "up.weight", "down.weight"} {
					dB := sqnr(floats(got[name]), floats(want[name]))
					if t.Logf("%s: %.1f dB", name, dB); !(dB > 20 && dB < 40) { // over 40, nothing was float8
						t.Errorf("%s must be from 20 to 40 dB", name)
					}
				}
			})
		}
	})
}

// oneLayer has the oracle's operands. X is a weight too, so that its gradient is wanted.
func oneLayer(t *testing.T) (*graph.Graph, tensors) {
	var b net
	y := b.Linear("y", b.Param("x", bf16(t, named("x", 0.25, 16, 48))), b.Param("w", bf16(t, named("w", 0.25, 32, 48))), graph.Value{})
	g := oracle.Must(b.Build(b.Sum("loss", b.Mul("weighed", y, b.Input("g", tensor.F32, graph.Size(16), graph.Size(32)))), y))(t)
	return g, tensors{"g": named("g", 1.0/1024, 16, 32)}
}

func TestFloat8LayerIsTorchaos(t *testing.T) {
	want := oracle.ReadTensors(t, resultsFile)
	g, inputs := oneLayer(t)
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		for _, recipe := range recipes {
			r := oracle.Must(start(t, d, g, Options{Outputs: []string{"y"}, Float8: recipe.make()}).Gradients(t.Context(), inputs))(t)
			r.Gradients["y"] = r.Outputs["y"]
			near := agreement{least: 60} // a few sums may round to the next bf16
			for name, got := range r.Gradients {
				near.check(t, recipe.name+"/"+name, floats(got), floats(want(t, recipe.name+"/"+name)))
			}
			t.Logf("%s: at least %.1f dB", recipe.name, near.worst)
		}
	})
}

// stepGraph returns what a trainer runs to find its gradients.
func stepGraph(t *testing.T, g *graph.Graph, opts Options, inputs tensors) *ir.Graph {
	p, shapes := oracle.Must(newPlan(ir.NetworkOf((*ir.Sealed)(g)), opts))(t), map[string][]int{}
	for name, in := range inputs {
		shapes[name] = in.Shape
	}
	return oracle.Must(ir.Prune(oracle.Must(p.template().Lower(shapes))(t), []string{finiteOutput}))(t)
}

func TestFloat8ProductsReadTorchaosCasts(t *testing.T) {
	needVulkan(t)
	digests := oracle.ReadDigests(t, castsFile)
	layer, inputs := oneLayer(t)
	inputs[scaleInput] = filled(1, 1)
	for _, d := range []ir.Device{oracle.Must(cpu.New(cpu.Options{}))(t), oracle.Must(gpu.Open(0, gpu.Options{}))(t)} {
		seen := 0
		for _, recipe := range recipes {
			p := oracle.Must(d.Compile(stepGraph(t, layer, Options{Float8: recipe.make()}, inputs), ir.CompileOptions{
				Bind: func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
					return d.Upload(t.Context(), n.Op.(ir.Variable).Initial, use)
				},
			}))(t)
			call := ir.Call{Outputs: [][]byte{make([]byte, 4)}, Watch: func(s *ir.Step, probe ir.Probe) error {
				if _, ok := s.Op.(ir.Linear); !ok {
					return nil
				}
				product := "output"
				if strings.HasSuffix(s.Name, "_gradient") {
					product = s.Name[strings.LastIndex(s.Name, ".")+1:]
				}
				for i, v := range s.Inputs {
					cast, what := oracle.Must(probe.Read(v))(t), d.Info().ID+": "+v.Name
					digests.Expect(t, recipe.name+"/"+product, 2*i, what+"'s codes", cast.Data)
					digests.Expect(t, recipe.name+"/"+product, 2*i+1, what+"'s scales", cast.Scales)
				}
				seen++
				return nil
			}}
			for _, v := range p.Plan().Inputs {
				call.Inputs = append(call.Inputs, inputs[v.Name].Data)
			}
			oracle.Must(0, p.Run(t.Context(), &call))(t)
		}
		if oracle.Must(0, d.Close())(t); seen != len(digests) {
			t.Errorf("%d products ran in float8, want %d", seen, len(digests))
		}
	}
}

func TestFloat8FollowsItsRecipeAndSkipList(t *testing.T) {
	recipe := &Float8{InputGradient: Product{Gradient: Cast{tensor.E5M2, true}}, Output: Product{Weight: Cast{Format: tensor.E4M3}}, Skip: []string{"sec*"}}
	var got []string
	for _, n := range stepGraph(t, mlp.build(t), Options{Float8: recipe, Freeze: []string{"last"}}, mlp.inputs(0)).Nodes {
		if slices.ContainsFunc(n.Inputs, func(in *ir.Node) bool { return in.Type.Format.Quantized() }) {
			got = append(got, strings.Join([]string{n.Name, n.Inputs[0].Type.Format.String(), n.Inputs[1].Type.Format.String()}, " "))
		}
	}
	want := []string{"first#float8 f32 e4m3,tensor,scale=f32", "last#float8 f32 e4m3,tensor,scale=f32", "last#float8.input_gradient e5m2,row,scale=f32 f32"}
	if !slices.Equal(got, want) {
		t.Errorf("got the products %q, want %q", got, want)
	}
}

// None of these sizes is a multiple of 16, and the head is tied and frozen.
func TestFloat8TrainsAGPT(t *testing.T) {
	trainer := start(t, open(t, "cpu"), gpt.build(t), Options{Rate: 0.02, Float8: Rowwise(), Mixed: &Mixed{Type: tensor.BF16}, Freeze: []string{"tokens"}})
	expectLearning(t, trainer, gpt.inputs(0))
}

func expectLearning(t *testing.T, trainer *Trainer, inputs tensors) {
	t.Helper()
	var losses []float32
	for range 60 {
		losses = append(losses, oracle.Must(trainer.Step(t.Context(), inputs))(t).Loss)
	}
	if !(losses[59] < losses[0]/2) {
		t.Errorf("the loss did not halve: %v", losses)
	}
}
