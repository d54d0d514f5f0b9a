package gpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// card describes a discrete GPU with every feature, as NVIDIA's list them.
func card() *hardware {
	a := driver.Adapter{
		Name: "card", Kind: driver.Discrete,
		Limits:     driver.Limits{MaxInvocations: 1024, SharedBytes: 48 << 10, OffsetAlignment: 16},
		Subgroup:   driver.Subgroup{Size: 32, MinSize: 32, MaxSize: 32, Arithmetic: true},
		Features:   driver.Features{Float16: true, Int8: true, IntegerDot: true, MemoryModel: true, CooperativeMatrix: true},
		MatrixF16:  []driver.MatrixShape{{M: 16, N: 8, K: 8}, {M: 16, N: 16, K: 16}, {M: 16, N: 8, K: 16}},
		MatrixInt8: []driver.MatrixShape{{M: 16, N: 8, K: 32}, {M: 16, N: 16, K: 32}, {M: 16, N: 16, K: 64}},
	}
	return &hardware{a, offeredTiers(&a)}
}

func TestTiers(t *testing.T) {
	a := card().Adapter
	if got, _ := allowedTiers(&a, tierDot); !slices.Equal(got, []string{tierDot, tierSubgroup, tierPortable}) {
		t.Errorf("forcing dot gave %v", got)
	}
	a.Features, a.Subgroup.Arithmetic = driver.Features{}, false
	if _, err := allowedTiers(&a, tierMatrix); err == nil || !strings.HasSuffix(err.Error(), "it has portable") {
		t.Errorf("forcing a missing tier gave %v", err)
	}
}

func TestKernelChoiceOnACard(t *testing.T) {
	d := card()
	scaled := func(code tensor.DType, group int) tensor.Format {
		return tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: group}}
	}
	for _, c := range []struct {
		x, w   tensor.Format
		m      int
		shader string
		tokens int
	}{
		{scaled(tensor.E4M3, 0), scaled(tensor.E5M2, 0), 512, "matrix", 128},
		{ir.Float, tensor.Format{Code: tensor.BF16}, 64, "matrix", 64},
		{scaled(tensor.Int8, 0), scaled(tensor.Int3, 0), 512, "matrix_int", 128},
		{scaled(tensor.Int8, 0), scaled(tensor.Int4, 128), 512, "gemm_int_dot", 64},
		{ir.Float, ir.Float, 16, "gemm", 16},
	} {
		x, _ := c.x.Layout(c.m, 4096)
		w, _ := c.w.Layout(4096, 4096)
		p := product{x: d.planesOf(c.x, x, ir.Plain), w: d.planesOf(c.w, w, ir.Weights), m: c.m, n: 4096, k: 4096}
		k := d.productKernel(p)
		if tokens := k.tile(d, p).tokens; k.shader != c.shader || tokens != c.tokens {
			t.Errorf("%d tokens of %v × %v: got %s in tiles of %d, want %s and %d", c.m, c.x, c.w, k.shader, tokens, c.shader, c.tokens)
		}
	}
}
