package gpu

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/shaders"
	"github.com/vkquant/vkquant/tensor"
)

func scaledBy(code tensor.DType, group int) tensor.Format {
	return tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: group}}
}

func (h *hardware) productOf(x, w tensor.Format, m, n, k int) product {
	xLayout, _ := x.Layout(m, k)
	wLayout, _ := w.Layout(n, k)
	return product{x: h.planesOf(x, xLayout, ir.Plain), w: h.planesOf(w, wLayout, ir.Weights), m: m, n: n, k: k}
}

var (
	int8Rows, int8Groups = scaledBy(tensor.Int8, 0), scaledBy(tensor.Int8, 32)
	e4m3Rows, int4Groups = scaledBy(tensor.E4M3, 0), scaledBy(tensor.Int4, 32)
)

func TestKernelChoiceOnACard(t *testing.T) {
	for _, c := range []struct {
		card     string
		doubtful bool
		x, w     tensor.Format
		want     []string // the default's shader, and then the other that a tuner is offered
	}{
		{"hopper", false, e4m3Rows, e4m3Rows, []string{"matrix_e4m3", "matrix"}},
		{"hopper", false, e4m3Rows, scaledBy(tensor.E5M2, 0), []string{"matrix", "gemm"}},
		{"hopper", false, e4m3Rows, scaledBy(tensor.E4M3, 128), []string{"matrix", "gemm"}},
		{"hopper", false, int8Rows, scaledBy(tensor.Int3, 0), []string{"matrix_int", "gemm_int_dot"}},
		{"hopper", false, int8Groups, int4Groups, []string{"gemm_int_dot", "matrix"}},
		{"hopper", false, ir.Float, ir.Float, []string{"gemm"}},
		{"rdna3", false, e4m3Rows, e4m3Rows, []string{"matrix", "gemm"}},
		{"rdna3", true, int8Groups, int4Groups, []string{"gemm_int_dot", "matrix"}},
		{"rdna2", false, int8Groups, int4Groups, []string{"gemm_int_dot", "gemm"}},
	} {
		h := cardNamed(c.card)
		h.DoubtfulMatrices = c.doubtful
		var got []string
		for _, v := range h.productVariants(h.productOf(c.x, c.w, 512, 4096, 4096)) {
			got = append(got, v.shader)
		}
		if got = slices.Compact(got); !slices.Equal(got, c.want) {
			t.Errorf("%v × %v on %s: got %v, want %v", c.x, c.w, c.card, got, c.want)
		}
	}
}

func TestDefaultsFillACard(t *testing.T) {
	for _, name := range cards {
		h := cardNamed(name)
		for _, x := range []tensor.Format{ir.Float, int8Rows} {
			for _, shape := range [][2]int{{4096, 4096}, {512, 14336}, {512, 1024}, {64, 4096}, {16, 4096}} {
				m, n := shape[0], shape[1]
				v := h.productVariants(h.productOf(x, int8Rows, m, n, 4096))[0]
				if 3*v.tiles(m, n)*v.splits < 2*h.cores() || v.tokens > m || m == 4096 && (v.splits > 1 || v.tokens*v.rows < 128*64) {
					t.Errorf("%s takes %d × %d as %v", name, m, n, v)
				}
			}
		}
	}
}

// Shared memory is counted from the SPIR-V here, with the formats that take the most of it.
func TestEveryTilingIsWithinItsCardsLimits(t *testing.T) {
	shifted := int8Rows
	shifted.Shift = tensor.ZeroPoint
	for _, name := range cards {
		h := cardNamed(name)
		for _, f := range [][2]tensor.Format{{shifted, scaledBy(tensor.NL4, 0)}, {int8Groups, scaledBy(tensor.NL4, 16)}, {e4m3Rows, e4m3Rows}} {
			p := h.productOf(f[0], f[1], 4096, 16384, 4096)
			for _, k := range h.productKernels(p) {
				code, err := shaders.SPIRV(k.shader)
				check(t, err)
				for _, v := range h.tilings(k, p) {
					spec := driver.PipelineSpec{SPIRV: code, Bindings: bindingsNeeded, SubgroupSize: v.lanes * flag(k.shapes != nil), Constants: slices.Concat(
						words(v.threads(), 1, 0), p.w.constants(), p.x.constants(), words(0), v.constants(true, true, p.whole(), true))}
					a := h.Adapter
					a.Limits.SharedBytes = min(a.Limits.SharedBytes, v.sharedBytes())
					if err := admit(&a, spec); err != nil {
						t.Errorf("%v on %s: %v", v, name, err)
					}
				}
			}
		}
	}
}

// The suite's products are too small for a card's largest tiles. One core takes them for a small product too.
func TestTheTilesOfLargeProducts(t *testing.T) {
	for _, name := range cards {
		if name != "hopper" && name != "rdna2" && !testenv.Full() {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			card := described(name)
			card.Cores = 1
			d := openAs(t, card, Options{})
			for _, f := range [][2]tensor.Format{{ir.Float, int4Groups}, {int8Rows, int8Rows}, {int8Groups, int4Groups}, {e4m3Rows, e4m3Rows}} {
				const m, n, k = 250, 500, 128
				large := cardNamed(name).productVariants(d.productOf(f[0], f[1], 4096, 4096, 4096))[0]
				if !slices.ContainsFunc(d.productVariants(d.productOf(f[0], f[1], m, n, k)), func(v tiling) bool { return v.tile == large.tile }) {
					t.Errorf("%v is not offered", large)
				}
				one := conformance.Product(f[0], f[1], m, n, k)
				if testenv.Full() {
					onEveryVariant(t, d, one)
				} else if r := one.Run(t.Context(), d); r.Err != nil {
					t.Errorf("%v: %v", r.Case, r.Err)
				}
			}
		})
	}
}

func TestXIsStagedOnce(t *testing.T) {
	d := openAs(t, described("hopper"), Options{})
	w, err := tensor.New(e4m3Rows, 32, 32)
	check(t, err)
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "m"}, {Size: 32}}}})
	weights := b.Add("w", ir.Param{Source: w})
	first := b.Add("first", ir.Linear{}, x, weights)
	g, err := b.Finish(b.Add("other", ir.Linear{}, first, weights), b.Add("same", ir.Linear{}, x, weights))
	check(t, err)
	p, err := d.Compile(g, ir.CompileOptions{
		Sizes: map[string]int{"m": 16}, Bind: func(_ *ir.Node, use ir.Use) (ir.Buffer, error) { return d.Upload(t.Context(), w, use) },
	})
	check(t, err)
	for _, s := range p.Plan().Steps {
		if want := map[string]int{"first": 2, "other": 2, "same": 1}[s.Name]; s.Dispatches != want {
			t.Errorf("%s has %d dispatches, want %d", s.Name, s.Dispatches, want)
		}
	}
}

// productKernel is the default's.
func (h *hardware) productKernel(p product) *productKernel {
	return h.productVariants(p)[0].productKernel
}
