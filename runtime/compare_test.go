package runtime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/plant"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// network is three residual layers and a wide head. Each layer's Linear fuses with its Add.
func network(t *testing.T, scheme string, act tensor.DType, tokens int) *Case {
	const width, vocabulary = 96, 3000
	build := func(scheme string, act tensor.DType) *graph.Graph {
		var b graph.Builder
		x := b.Input("x", tensor.F32, graph.Symbol("m"), graph.Size(width))
		linear := func(name string, seed uint64, x graph.Value, rows int) graph.Value {
			if act != 0 {
				x = b.Quantize(name+".input", x, act, byRow)
			}
			w := b.Param(name+".weight", quantized(t, oracle.Seeded(seed, 0.125, rows, width), scheme))
			return b.Linear(name, x, w, b.Param(name+".bias", oracle.Seeded(seed, 1, rows)))
		}
		for i := range 3 {
			name := fmt.Sprint("layers.", i)
			x = b.Add(name+".sum", x, linear(name+".linear", uint64(i+1), b.SiLU(name+".silu", x), width))
		}
		return oracle.Must(b.Build(linear("head", 9, x, vocabulary)))(t)
	}
	return &Case{Graph: build(scheme, act), Unquantized: build("f32", 0), Inputs: tensors{"x": oracle.Seeded(7, 1, tokens, width)}}
}

func outOfBounds(c *Comparison) (names []string) {
	for _, n := range c.Nodes {
		if !n.OK {
			names = append(names, n.Name)
		}
	}
	return names
}

func node(t *testing.T, c *Comparison, name string) NodeComparison {
	t.Helper()
	i := slices.IndexFunc(c.Nodes, func(n NodeComparison) bool { return n.Name == name })
	if i < 0 {
		t.Fatalf("there is no node %s", name)
	}
	return c.Nodes[i]
}

func blames(t *testing.T, c *Comparison, names ...string) {
	t.Helper()
	if i := slices.IndexFunc(c.Nodes, func(n NodeComparison) bool { return n.OK && n.BoundShare > 1 }); i >= 0 {
		t.Errorf("%s passes at %v times its bound", c.Nodes[i].Name, c.Nodes[i].BoundShare)
	}
	if got := outOfBounds(c); !slices.Equal(got, names) || c.OK != (names == nil) || c.FirstFailure != append(names, "")[0] {
		t.Fatalf("ok is %v, the first failure %q and all %q; want %q", c.OK, c.FirstFailure, got, names)
	}
}

func decibels(got, want []float32) float64 {
	var signal, noise float64
	for i, w := range want {
		signal, noise = signal+float64(w)*float64(w), noise+(float64(got[i])-float64(w))*(float64(got[i])-float64(w))
	}
	return min(10*math.Log10(signal/noise), 300)
}

// Drift and quantization must be what whole runs on other devices give.
func TestTheThreeErrorsAreThoseOfWholeRuns(t *testing.T) {
	for _, name := range []string{"cpu", "gpu"} {
		for _, against := range []string{"reference", "cpu"} {
			t.Run(name+" against "+against, func(t *testing.T) {
				d, c := device(t, name), network(t, "e4m3", tensor.E4M3, 17)
				head := func(d *Device, g *graph.Graph) []float32 {
					return oracle.Floats(oracle.Must(d.Run(t.Context(), g, c.Inputs))(t)["head"])
				}
				ours, same, exact := head(d, c.Graph), head(device(t, against), c.Graph), head(device(t, against), c.Unquantized)
				var steps int
				result := oracle.Must(d.Compare(t.Context(), c, CompareOptions{Against: against, Progress: func(done, total int) { steps = done * 100 / total }}))(t)
				blames(t, result)
				got, counted := node(t, result, "head"), int64(0)
				for _, count := range got.Histogram.Counts {
					counted += count
				}
				if math.Abs(*got.DriftSQNR-decibels(ours, same)) > 1e-6 || math.Abs(*got.QuantizationSQNR-decibels(same, exact)) > 1e-6 ||
					*got.OwnSQNR < 120 || got.BitExact || counted+got.Histogram.Zeros != int64(len(ours)) {
					t.Errorf("the head has own %v, drift %v and quantization %v dB over %d values; want a drift of %v and a quantization of %v",
						*got.OwnSQNR, *got.DriftSQNR, *got.QuantizationSQNR, counted, decibels(ours, same), decibels(same, exact))
				}
				input, linear := node(t, result, "layers.0.linear.input"), node(t, result, "layers.0.linear")
				if !input.BitExact || *input.OwnSQNR != 300 || *input.MaxULPError != 0 || *input.QuantizationSQNR > 40 {
					t.Errorf("quantizing the input gave %+v", input)
				}
				if !slices.Equal(linear.Fused, []string{"layers.0.linear", "layers.0.sum"}) || len(result.Nodes) != 14 || steps != 100 || result.Case != nil {
					t.Errorf("%d nodes, %d%% done, and the first linear is %+v", len(result.Nodes), steps, linear)
				}
			})
		}
	}
}

func TestAPlantedFaultIsNamedAndItsCaseReplays(t *testing.T) {
	for _, name := range []string{"reference", "cpu", "gpu"} {
		d := device(t, name)
		for kind, fault := range plant.Faults() {
			for layer, c := range map[string]*Case{"layers.1.linear": network(t, "int4", 0, 17), "head": network(t, "int8", tensor.Int8, 3)} {
				t.Run(name+"/"+kind+"/"+layer, func(t *testing.T) {
					ctx, path := plant.InLinear(t.Context(), layer, fault), filepath.Join(t.TempDir(), "case")
					result := oracle.Must(d.Compare(ctx, c, CompareOptions{}))(t)
					blames(t, result, layer)
					if n := node(t, result, layer); (n.NaNs == 1) != (kind == "one NaN") || (n.OwnSQNR == nil) != (n.NaNs == 1) {
						t.Errorf("got %+v", n)
					}
					oracle.Must(0, result.Case.Save(t.Context(), path))(t)
					saved := oracle.Must(ReadCase(path))(t)
					if size := oracle.Must(os.Stat(path))(t).Size(); size > 25e3 || !strings.Contains(saved.Note, "fails again") {
						t.Errorf("the case has %d bytes and the note %q", size, saved.Note)
					}
					again := oracle.Must(d.Compare(ctx, saved, CompareOptions{}))(t)
					if blames(t, again, layer); node(t, again, layer).Kernel != node(t, result, layer).Kernel {
						t.Errorf("the case ran %s", node(t, again, layer).Kernel)
					}
					blames(t, oracle.Must(d.Compare(t.Context(), saved, CompareOptions{}))(t))
				})
			}
		}
	}
}

func TestAFaultOfFusionAloneNamesAllItsNodes(t *testing.T) {
	ctx := plant.Change(t.Context(), "layers.1.sum", func(s *ir.Step, _ ir.Probe, result []float32) error {
		if len(s.Origins) > 1 {
			result[5]++
		}
		return nil
	})
	result := oracle.Must(device(t, "cpu").Compare(ctx, network(t, "int4", 0, 3), CompareOptions{}))(t)
	blames(t, result, "layers.1.linear", "layers.1.sum")
	oracle.Refused(t, errors.New(node(t, result, "layers.1.sum").Failure), "element 5", "unfused, its nodes pass")
}

func TestCompareIsNotBlindToTheReferencesNaN(t *testing.T) {
	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Size(2))
	c := &Case{Graph: oracle.Must(b.Build(b.Mul("y", x, x)))(t), Inputs: tensors{"x": tensor.FromFloat32([]float32{float32(math.NaN()), 1})}}
	d := device(t, "cpu")
	result := oracle.Must(d.Compare(t.Context(), c, CompareOptions{}))(t)
	if blames(t, result); result.Nodes[0].NaNs != 1 || result.Nodes[0].QuantizationSQNR != nil {
		t.Errorf("got %+v", result.Nodes[0])
	}
	zeroed := plant.Change(t.Context(), "y", func(_ *ir.Step, _ ir.Probe, result []float32) error {
		result[0] = 0
		return nil
	})
	blames(t, oracle.Must(d.Compare(zeroed, c, CompareOptions{}))(t), "y")
}

// A GPU's norm overflows on such a value, where the reference's does not.
func TestVastGarbageBlamesOnlyItsSource(t *testing.T) {
	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Size(1), graph.Size(8))
	norm := b.RMSNorm("norm", b.Add("sum", x, x), b.Param("weight", oracle.Seeded(1, 1, 8)), 1e-5)
	c := &Case{Graph: oracle.Must(b.Build(norm))(t), Inputs: tensors{"x": oracle.Seeded(2, 1, 1, 8)}}
	ctx := plant.Change(t.Context(), "sum", func(_ *ir.Step, _ ir.Probe, result []float32) error {
		result[3] = 1e30
		return nil
	})
	blames(t, oracle.Must(device(t, "gpu").Compare(ctx, c, CompareOptions{}))(t), "sum")
}

// Every kernel is right on the inputs that it finds, so only the ledger can see this.
func TestAStrayWriteIsFound(t *testing.T) {
	for _, name := range []string{"cpu", "gpu"} {
		ctx := plant.Change(t.Context(), "layers.1.silu", func(s *ir.Step, probe ir.Probe, result []float32) error {
			clear(result)
			return probe.Write(s.Inputs[0], tensor.FromFloat32(result))
		})
		result := oracle.Must(device(t, name).Compare(ctx, network(t, "int4", 0, 3), CompareOptions{}))(t)
		blames(t, result, "layers.1.silu")
		oracle.Refused(t, errors.New(node(t, result, "layers.1.silu").Failure), "layers.0.sum changed")
	}
}

// meddling changes a bit of the first output of some runs.
type meddling struct {
	ir.Program
	when    func(watched, afterWatched bool) bool
	watched bool
}

func (p *meddling) Run(ctx context.Context, call *ir.Call) error {
	err := p.Program.Run(ctx, call)
	if p.when(call.Watch != nil, p.watched) {
		call.Outputs[0][0] ^= 1
	}
	p.watched = call.Watch != nil
	return err
}

func TestAFaultOutsideAnyDispatchIsFound(t *testing.T) {
	for name, fault := range map[string]struct {
		when func(watched, afterWatched bool) bool
		want string
	}{
		"a race that stale values hide": {func(watched, after bool) bool { return !watched && !after }, "race"},
		"a race that is lost once":      {func(_, after bool) bool { return after }, "race"},
		"a bad copy to the host":        {func(_, _ bool) bool { return true }, "changed after it was written"},
	} {
		t.Run(name, func(t *testing.T) {
			c := network(t, "int4", 0, 3)
			s := oracle.Must(device(t, "cpu").Load(t.Context(), c.Graph))(t)
			run := c.runner(s)
			oracle.Must(0, run(t.Context()))(t)
			s.programs[0].Program = &meddling{Program: s.programs[0].Program, when: fault.when}
			result := oracle.Must(s.Compare(t.Context(), CompareOptions{}, run))(t)
			blames(t, result, "head")
			oracle.Refused(t, errors.New(node(t, result, "head").Failure), fault.want)
		})
	}
}

func TestStateThatIsReadAndThenWrittenIsNoRace(t *testing.T) {
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(1, 4)}})
	index := func(name string) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: ir.Fixed(1)}})
	}
	pool, zero := b.Add("pool", ir.State{Code: tensor.F32, Cols: 4}), index("zero")
	y := b.Add("y", ir.Attention{Heads: 1, KVHeads: 1, HeadDim: 4, Scale: 1}, x, pool, pool, zero, zero, index("one"))
	b.Add("store", ir.Store{}, pool, x, zero)
	result := oracle.Must(device(t, "cpu").Compare(t.Context(), &Case{Graph: seal(oracle.Must(b.Finish(y))(t)), Inputs: tensors{
		"x": oracle.Seeded(1, 1, 1, 4), "zero": tensor.FromInt32([]int32{0}), "one": tensor.FromInt32([]int32{1}),
	}}, CompareOptions{}))(t)
	if blames(t, result); node(t, result, "y").Histogram.Zeros != 4 {
		t.Errorf("attention over an empty pool gave %+v", node(t, result, "y").Histogram)
	}
}

func TestASmallCaseWithVastValuesIsRefused(t *testing.T) {
	if hostmem.Available() == 0 {
		t.Skip("the free memory is unknown")
	}
	const rows = 1 << 20
	var b graph.Builder
	column := tensor.FromFloat32(make([]float32, rows), rows, 1)
	y := b.Linear("y", b.Input("x", tensor.F32, graph.Symbol("m"), graph.Size(1)), b.Param("w", column), graph.Value{})
	c, d := &Case{Graph: oracle.Must(b.Build(y))(t), Inputs: tensors{"x": column}}, device(t, "reference")
	for _, err := range []error{second(d.Compare(t.Context(), c, CompareOptions{})), second(d.Profile(t.Context(), c))} {
		if oracle.Refused(t, err, "35184.4 GB"); !errors.Is(err, ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnUnquantizedGraphOfOtherShapesIsRefused(t *testing.T) {
	d := device(t, "cpu")
	lookup := func(rows int) *Case { return oracle.Must(d.OpCase(Op{Kind: "embedding", M: 9, N: rows, K: 4}))(t) }
	oracle.Refused(t, second(d.Compare(t.Context(), lookup(99), CompareOptions{Unquantized: lookup(2).Graph})), "weight", "[2 4]", "[99 4]")
}

func TestACaseOfEveryOpPassesAgainstTheCPU(t *testing.T) {
	c := oracle.Must(ReadCase(testenv.Data(t, "cases/v1.safetensors")))(t)
	result := oracle.Must(device(t, "cpu").Compare(t.Context(), c, CompareOptions{Against: "cpu"}))(t)
	if blames(t, result); *node(t, result, "linear").DriftSQNR < 120 {
		t.Errorf("got %+v", node(t, result, "linear"))
	}
}

func TestCompareRefuses(t *testing.T) {
	d, c := device(t, "cpu"), network(t, "int4", 0, 3)
	s := oracle.Must(d.Load(t.Context(), c.Graph))(t)
	oracle.Refused(t, second(d.Compare(t.Context(), c, CompareOptions{Against: "gpu"})), `"gpu"`)
	oracle.Refused(t, second(d.Compare(t.Context(), c, CompareOptions{Unquantized: scaler(t, 1)})), "unquantized", "x")
	oracle.Refused(t, second(d.Compare(t.Context(), &Case{Graph: c.Graph}, CompareOptions{})), "input x")
	oracle.Refused(t, second(s.Compare(t.Context(), CompareOptions{}, func(context.Context) error { return c.runner(s)(t.Context()) })), "ran no node")

	ctx, cancel := context.WithCancel(t.Context())
	if _, err := d.Compare(ctx, c, CompareOptions{Progress: func(int, int) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled comparison gave %v", err)
	}
}
