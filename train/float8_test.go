package train

import (
	"errors"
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

var llamaTokens = flag.Int("llama-tokens", 0, "run TestLlamaFeedForward at dim 4096 and hidden 14336 with this many tokens, halved until they fit")

var recipes = []struct {
	name string
	make func() *Float8
}{{"tensorwise", Tensorwise}, {"rowwise", Rowwise}, {"rowwise_with_gw_hp", RowwiseWithGWHP}}

func bf16(t *testing.T, x *tensor.Tensor) *tensor.Tensor { return oracle.Must(x.Cast(tensor.BF16))(t) }

// feedForward is Llama's in bf16, with the output's sum as its loss.
func feedForward(t *testing.T, dim, hidden int, weights func(name string, outputs, inputs int) *tensor.Tensor) *graph.Graph {
	var b net
	layer := func(name string, x graph.Value, inputs, outputs int) graph.Value {
		return b.Linear(name, x, b.Param(name+".weight", bf16(t, weights(name+".weight", outputs, inputs))), graph.Value{})
	}
	x := b.Cast("narrow", b.batch("x", tensor.F32, dim), tensor.BF16)
	y := layer("y", b.Mul("gated", b.SiLU("silu", layer("gate", x, dim, hidden)), layer("up", x, dim, hidden)), hidden, dim)
	return oracle.Must(b.Build(b.Sum("loss", y), y))(t)
}

// results returns the output y and the gradients. It holds nothing afterwards, since the graph may be large.
func results(t *testing.T, d *runtime.Device, g *graph.Graph, recipe *Float8, inputs tensors) (tensors, error) {
	trainer := oracle.Must(New(t.Context(), d, g, Options{Outputs: []string{"y"}, Float8: recipe}))(t)
	r, err := trainer.Gradients(t.Context(), inputs)
	if oracle.Must(0, trainer.Close())(t); err != nil {
		return nil, err
	}
	r.Gradients["y"] = r.Outputs["y"]
	return r.Gradients, nil
}

// As in torchao's own test, the input is normal and the weights are as nn.Linear starts them.
func TestLlamaFeedForward(t *testing.T) {
	most, dim, hidden := 32, 64, 224
	if *llamaTokens > 0 {
		most, dim, hidden = *llamaTokens, 4096, 14336
	}
	random := rand.New(rand.NewPCG(1, 2))
	matrix := func(rows, cols int, next func() float64) *tensor.Tensor {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = float32(next())
		}
		return tensor.FromFloat32(values, rows, cols)
	}
	g := feedForward(t, dim, hidden, func(_ string, outputs, inputs int) *tensor.Tensor {
		bound := 1 / math.Sqrt(float64(inputs))
		return matrix(outputs, inputs, func() float64 { return (2*random.Float64() - 1) * bound })
	})
	x := matrix(most, dim, random.NormFloat64)
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		var want tensors
		tokens := most
		for _, recipe := range recipes {
			t.Run(recipe.name, func(t *testing.T) {
				for {
					inputs := tensors{"x": oracle.Must(x.ReadRows(0, tokens))(t)}
					got, err := results(t, d, g, recipe.make(), inputs)
					if err == nil && want == nil {
						want, err = results(t, d, g, nil, inputs)
					}
					if errors.Is(err, runtime.ErrOutOfMemory) && *llamaTokens > 0 && tokens > 1 {
						tokens, want = tokens/2, nil
						continue
					}
					oracle.Must(0, err)(t)
					for _, name := range []string{"y", "gate.weight", "up.weight", "y.weight"} {
						dB := sqnr(oracle.Floats(got[name]), oracle.Floats(want[name]))
						if t.Logf("%s, %d tokens: %.1f dB", name, tokens, dB); !(dB > 20) {
							t.Errorf("%s must be above 20 dB", name)
						}
					}
					return
				}
			})
		}
	})
}

// smallFeedForward has the oracle's operands.
func smallFeedForward(t *testing.T) (*graph.Graph, tensors) {
	g := feedForward(t, 32, 112, func(name string, outputs, inputs int) *tensor.Tensor { return named(name, 1.0/8, outputs, inputs) })
	return g, tensors{"x": named("x", 1, 16, 32)}
}

// The input needs no gradient, so there are three outputs, one input gradient and three weight gradients.
func TestLlamasProductsAreScaledMatMuls(t *testing.T) {
	g, inputs := smallFeedForward(t)
	for i, want := range [][2]int{{7, 0}, {7, 0}, {4, 3}} {
		var scaled, other int
		for _, n := range stepGraph(t, g, Options{Float8: recipes[i].make()}, inputs).Nodes {
			switch kind := ir.Kind(n.Op); {
			case kind == "Linear" && n.Inputs[0].Type.Format.Code.IsFloat8() && n.Inputs[1].Type.Format.Code.IsFloat8():
				scaled++
			case kind == "Linear" || kind == "MatMul":
				other++
			}
		}
		if got := [2]int{scaled, other}; got != want {
			t.Errorf("%s has %v products in float8 and not, want %v", recipes[i].name, got, want)
		}
	}
}

// oneLayer has the oracle's operands. X is a weight too, so that its gradient is wanted.
func oneLayer(t *testing.T) (*graph.Graph, tensors) {
	var b net
	y := b.Linear("y", b.Param("x", bf16(t, named("x", 0.25, 16, 48))), b.Param("w", bf16(t, named("w", 0.25, 32, 48))), graph.Value{})
	g := oracle.Must(b.Build(b.Sum("loss", b.Mul("weighed", y, b.Input("g", tensor.F32, graph.Size(16), graph.Size(32)))), y))(t)
	return g, tensors{"g": named("g", 1.0/1024, 16, 32)}
}

// Float8 itself costs about 25 dB, so agreement far above that needs the same casts. A few sums may round to the next bf16.
func TestFloat8ResultsAreTorchaos(t *testing.T) {
	want := oracle.ReadTensors(t, resultsFile)
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		for kind, build := range map[string]func(*testing.T) (*graph.Graph, tensors){"layer": oneLayer, "llama": smallFeedForward} {
			g, inputs := build(t)
			for _, recipe := range recipes {
				near, prefix := agreement{least: 45}, kind+"/"+recipe.name+"/"
				for name, got := range oracle.Must(results(t, d, g, recipe.make(), inputs))(t) {
					near.check(t, prefix+name, oracle.Floats(got), oracle.Floats(want(t, prefix+name)))
				}
				t.Logf("%s/%s: at least %.1f dB", kind, recipe.name, near.worst)
			}
		}
	})
}

// stepGraph returns what a trainer runs to find its gradients.
func stepGraph(t *testing.T, g *graph.Graph, opts Options, inputs tensors) *ir.Graph {
	p, shapes := oracle.Must(newPlan(g, opts))(t), map[string][]int{}
	for name, in := range inputs {
		shapes[name] = in.Shape
	}
	return oracle.Must(ir.Prune(oracle.Must(p.template.Lower(shapes))(t), []string{finiteOutput}))(t)
}

func TestFloat8ProductsReadTorchaosCasts(t *testing.T) {
	t.Run("cpu", func(t *testing.T) { expectCasts(t, oracle.Must(cpu.New(cpu.Options{}))(t)) })
	t.Run("gpu", func(t *testing.T) {
		needVulkan(t)
		expectCasts(t, oracle.Must(gpu.Open(0, gpu.Options{}))(t))
	})
}

// expectCasts reads the operands of each product as the device runs it, and closes the device.
func expectCasts(t *testing.T, d ir.Device) {
	digests, seen := oracle.ReadDigests(t, castsFile), 0
	layer, inputs := oneLayer(t)
	inputs[scaleInput] = filled(1, 1)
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
			product := recipe.name + "/output"
			if strings.HasSuffix(s.Name, "_gradient") {
				product = recipe.name + "/" + s.Name[strings.LastIndex(s.Name, ".")+1:]
			}
			for i, v := range s.Inputs {
				cast := oracle.Must(probe.Read(v))(t)
				digests.Expect(t, product, 2*i, v.Name+"'s codes", cast.Data)
				digests.Expect(t, product, 2*i+1, v.Name+"'s scales", cast.Scales)
			}
			t.Logf("%s runs on %s", product, s.Kernel)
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
