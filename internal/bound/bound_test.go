package bound

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func TestCompareIsNotBlind(t *testing.T) {
	nan, inf, minusZero := float32(math.NaN()), float32(math.Inf(1)), float32(math.Copysign(0, -1))
	within := func(limit float64) func(int) float64 { return func(int) float64 { return limit } }
	for _, c := range []struct {
		a, b  float32
		limit func(int) float64
		match bool
	}{
		{nan, 0, nil, false},
		{nan, 0, within(1), false},
		{nan, 0, within(math.Inf(1)), false},
		{nan, inf, within(math.Inf(1)), false},
		{inf, 0, within(math.Inf(1)), false},
		{inf, -inf, within(math.Inf(1)), false},
		{1, 2, within(math.NaN()), false},
		{1, 2, within(0.999), false},
		{1, 1 + 0x1p-23, nil, false},
		{0, minusZero, nil, false},
		{0, minusZero, within(0), true},
		{1, 2, within(1), true},
		{nan, -nan, nil, true},
		{inf, inf, within(0), true},
	} {
		for _, pair := range [][2]float32{{c.a, c.b}, {c.b, c.a}} {
			err := Compare([]float32{7, pair[0]}, []float32{7, pair[1]}, c.limit)
			if !c.match {
				oracle.Refused(t, err, "1 is ")
			} else if err != nil {
				t.Error(err)
			}
		}
	}
	oracle.Refused(t, Compare(nil, []float32{0}, nil), "count is 0, want 1")
}

func TestCheckFindsOneWrongElementInEachOp(t *testing.T) {
	type inputs = []*tensor.Tensor
	x, y, vector := oracle.Seeded(1, 1, 2, 32), oracle.Seeded(2, 1, 2, 32), oracle.Seeded(3, 1, 32)
	pool, zeros := oracle.Seeded(4, 1, ir.PageSize, 8), tensor.FromInt32([]int32{0, 0})
	for op, in := range map[ir.Op]inputs{
		ir.Linear{}:                 {x, oracle.Seeded(5, 1, 32, 32)},
		ir.RMSNorm{Epsilon: 1e-5}:   {x, vector},
		ir.LayerNorm{Epsilon: 1e-5}: {x, vector, vector},
		ir.RoPE{}:                   {x, y},
		ir.Add{}:                    {x, y},
		ir.Gather{}:                 {x, zeros},

		ir.Activate{Function: ir.SiLU, Gated: true}:                {x, y},
		ir.Activate{Function: ir.SoftCap, Cap: 5}:                  {x},
		ir.Attention{Heads: 4, KVHeads: 1, HeadDim: 8, Scale: 0.3}: {x, pool, pool, zeros, zeros, tensor.FromInt32([]int32{3, 16})},
	} {
		got := oracle.Must(reference.Eval(op, in))(t)
		oracle.Must(0, Check(op, ir.Staging{}, in, got))(t)
		slab.Floats(got)[40] += 1e-3
		oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element 40 is")
		got.Shape = []int{32, 2}
		oracle.Refused(t, Check(op, ir.Staging{}, in, got), "[32 2]", "[2 32]")
	}
}

func TestCheckReadsEveryPlane(t *testing.T) {
	op := ir.Quantize{Format: tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1}, Shift: tensor.ZeroPoint}}
	in := []*tensor.Tensor{oracle.Seeded(1, 1, 2, 32)}
	for plane, want := range []string{"element 0", "scale 0", "zero point 0"} {
		got := oracle.Must(reference.Eval(op, in))(t)
		[][]byte{got.Data, got.Scales, got.Zeros}[plane][0] ^= 1
		oracle.Refused(t, Check(op, ir.Staging{}, in, got), want, "exactly")
	}
}

func TestUnseenRowsOfAPoolDoNotWidenTheBound(t *testing.T) {
	op, zeros := ir.Attention{Heads: 4, KVHeads: 1, HeadDim: 8, Scale: 0.3}, tensor.FromInt32([]int32{0})
	pool := oracle.Seeded(4, 1, 2*ir.PageSize, 8)
	slab.Floats(pool)[5*8], slab.Floats(pool)[20*8] = 1e30, float32(math.NaN())
	in := []*tensor.Tensor{oracle.Seeded(1, 1, 1, 32), pool, pool, zeros, zeros, tensor.FromInt32([]int32{5})}
	got := oracle.Must(reference.Eval(op, in))(t)
	slab.Floats(got)[8] += 1e-4
	oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element 8 is")
}

func TestAddAndMulMayFlushSubnormalsAndNothingElse(t *testing.T) {
	in := []*tensor.Tensor{tensor.FromFloat32([]float32{1e-20, 1e-40, 3}), tensor.FromFloat32([]float32{1e-20, 1e10, 0.1})}
	oracle.Must(0, Check(ir.Mul{}, ir.Staging{}, in, tensor.FromFloat32([]float32{0, 0, 3 * float32(0.1)})))(t)
	for _, op := range []ir.Op{ir.Add{}, ir.Mul{}} {
		got := oracle.Must(reference.Eval(op, in))(t)
		slab.Floats(got)[2] = math.Nextafter32(slab.Floats(got)[2], 0)
		oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element 2 is")
	}
}

func TestANormThatDropsItsLastSquareFails(t *testing.T) {
	const n = 8192
	op, x, weight := ir.RMSNorm{}, oracle.Seeded(1, 1, 12, n), oracle.Seeded(2, 1, n)
	got := oracle.Must(reference.Eval(op, []*tensor.Tensor{x, weight}))(t)
	for r := range 12 {
		var squares float64
		for _, v := range slab.Floats(x)[r*n:][:n-1] {
			squares += float64(v * v)
		}
		for c := range n {
			slab.Floats(got)[r*n+c] = slab.Floats(x)[r*n+c] * slab.Floats(weight)[c] / float32(math.Sqrt(squares/n))
		}
	}
	oracle.Refused(t, Check(op, ir.Staging{}, []*tensor.Tensor{x, weight}, got), "element")
}

func TestAttentionRoundedToF16Fails(t *testing.T) {
	op, zero := ir.Attention{Heads: 8, KVHeads: 1, HeadDim: 128, Scale: 0.088}, tensor.FromInt32([]int32{0})
	pool := oracle.Seeded(4, 2, ir.PageSize, 128)
	in := []*tensor.Tensor{oracle.Seeded(1, 2, 1, 8*128), pool, pool, zero, zero, tensor.FromInt32([]int32{16})}
	got := oracle.Must(reference.Eval(op, in))(t)
	for i, v := range slab.Floats(got) {
		slab.Floats(got)[i] = tensor.F16.Round(v)
	}
	oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element")
}

func TestACopyMayFlushOnlySubnormals(t *testing.T) {
	for value, right := range map[float32]bool{0x1p-127: true, 0x1p-126: false} {
		in := []*tensor.Tensor{tensor.FromFloat32([]float32{value}, 1, 1), tensor.FromInt32([]int32{0})}
		if err := Check(ir.Gather{}, ir.Staging{}, in, tensor.FromFloat32([]float32{0}, 1, 1)); (err == nil) != right {
			t.Errorf("flushing %v gave %v", value, err)
		}
	}
}
