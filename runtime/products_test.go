package runtime

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// The sizes and inputs of tools/oracles/numerics_products.py. One token is a matrix-vector product, and 33 a GEMM.
const outputs, inputs = 17, 256

var (
	batches = []string{"1", "33"}
	weight  = oracle.Seeded(5, 0x1p-4, outputs, inputs)
	bias    = oracle.Seeded(6, 1, outputs)
	byRow   = tensor.Block{Rows: 1}
)

// agrees runs a session whose output y is one Linear, and holds y to PyTorch's result within the sum of
// both sides' bounds. It returns the outputs, and the Linear's first operand as the device made it.
func agrees(t *testing.T, s *Session, in tensors, want *tensor.Tensor) (tensors, *tensor.Tensor) {
	t.Helper()
	out := oracle.Must(s.Run(t.Context(), in))(t)
	var step *ir.Step
	var operands, dense []*tensor.Tensor
	s.programs[0].call.Watch = func(current *ir.Step, probe ir.Probe) error {
		if current.Name != "y" {
			return nil
		}
		step = current
		for _, v := range step.Inputs {
			operand, isParam := v.Source.(*tensor.Tensor)
			if !isParam {
				operand = oracle.Must(probe.Read(v))(t)
			}
			operands, dense = append(operands, operand), append(dense, oracle.Must(operand.Cast(tensor.F32))(t))
		}
		return nil
	}
	oracle.Must(s.Run(t.Context(), in))(t)

	// PyTorch dequantizes and then sums in f32. The reference rounds only once, which that bound has room for.
	theirs := oracle.Must(bound.Expect(t.Context(), step.Op, ir.Staging{}, slab.Sources(dense)))(t)
	plain := oracle.Must(bound.Expect(t.Context(), step.Op, ir.Staging{}, slab.Sources(operands)))(t)
	ours := oracle.Must(bound.Expect(t.Context(), step.Op, step.Staging, slab.Sources(operands)))(t)
	limit := func(i int) float64 {
		staging := math.Abs(float64(oracle.Floats(ours.Want)[i] - oracle.Floats(plain.Want)[i]))
		return theirs.Limit(i) + ours.Limit(i) + staging
	}
	if step.Kernel == "reference" {
		limit = theirs.Limit
	}
	if err := bound.Compare(oracle.Floats(out["y"]), oracle.Floats(want), limit); err != nil {
		t.Errorf("kernel %s: element %v", step.Kernel, err)
	}
	return out, operands[0]
}

func TestQuantizedLinearAgreesWithTorchao(t *testing.T) {
	stored, digests := oracle.ReadTensors(t, "products"), oracle.ReadDigests(t, "products")
	tokens := slices.Concat(oracle.Floats(oracle.Seeded(7, 1, 22, inputs)), oracle.Floats(oracle.ReadTensors(t, "floats")(t, "awkward")))
	onEachDevice(t, [][]string{batches, integers, {"group=32", "row"}, shifts}, func(t *testing.T, d *Device, c []string) {
		m, scheme := oracle.Must(strconv.Atoi(c[0]))(t), fmt.Sprintf("%s,%s,%s", c[1], c[2], c[3])
		var b graph.Builder
		var added graph.Value
		if c[3] == "asym" {
			added = b.Param("bias", bias)
		}
		x := b.Quantize("x8", b.Input("x", tensor.F32, graph.Size(m), graph.Size(inputs)), tensor.Int8, byRow)
		s := load(t, d, &b, b.Linear("y", x, b.Param("w", quantized(t, weight, scheme)), added))
		_, x8 := agrees(t, s, tensors{"x": tensor.FromFloat32(tokens[:m*inputs], m, inputs)}, stored(t, "linear/"+c[0]+"/"+scheme))
		digests.Expect(t, "int8/"+c[0], 0, "activation codes", x8.Data)
		digests.Expect(t, "int8/"+c[0], 1, "activation scales", x8.Scales)
		digests.Expect(t, "int8/"+c[0], 2, "activation zero points", x8.Zeros)
	})
}

// torchao quantized the embedding and the head separately.
func TestATiedHeadAgreesWithTorchaoFromOneBuffer(t *testing.T) {
	stored, digests := oracle.ReadTensors(t, "products"), oracle.ReadDigests(t, "products")
	onEachDevice(t, [][]string{batches, integers}, func(t *testing.T, d *Device, c []string) {
		ids := make([]int32, oracle.Must(strconv.Atoi(c[0]))(t))
		for i := range ids {
			ids[i] = int32(i*5+3) % outputs
		}
		packed, in, name := quantized(t, weight, c[1]+",group=128,asym"), tensors{"ids": tensor.FromInt32(ids)}, "tied/"+c[0]+"/"+c[1]
		model := func(tied bool) *Session {
			var b graph.Builder
			table := b.Param("table", packed)
			rows := b.Embedding("rows", table, b.Input("ids", tensor.Int32, graph.Size(len(ids))))
			if !tied {
				table = b.Param("head", packed)
			}
			return load(t, d, &b, rows, b.Linear("y", b.Quantize("x8", rows, tensor.Int8, byRow), table, b.Param("bias", bias)))
		}
		tied, separate := model(true), model(false)
		out, _ := agrees(t, tied, in, stored(t, name))
		digests.Expect(t, name, 0, "rows", out["rows"].Data)
		if !slices.Equal(out["y"].Data, oracle.Must(separate.Run(t.Context(), in))(t)["y"].Data) {
			t.Error("tying changed the logits")
		}
		var b graph.Builder
		alone := load(t, d, &b, b.Embedding("rows", b.Param("table", packed), b.Input("ids", tensor.Int32, graph.Size(1))))
		if saved := separate.Bytes() - tied.Bytes(); saved != alone.Bytes() || saved < int64(len(packed.Data)) {
			t.Errorf("tying saves %d bytes, but the table takes %d", saved, alone.Bytes())
		}
	})
}

func TestScaledMatMulAgreesWithTorchaosEmulation(t *testing.T) {
	stored, float8s := oracle.ReadTensors(t, "products"), []string{"e4m3", "e5m2"}
	codes := map[string]tensor.DType{"e4m3": tensor.E4M3, "e5m2": tensor.E5M2}
	blocks := map[string]tensor.Block{"tensor": {}, "row": byRow}
	onEachDevice(t, [][]string{batches, float8s, float8s, {"tensor", "row"}, {"plain", "bias"}}, func(t *testing.T, d *Device, c []string) {
		m, scheme := oracle.Must(strconv.Atoi(c[0]))(t), c[2]+","+c[3]
		var b graph.Builder
		var added graph.Value
		if c[4] == "bias" {
			added = b.Param("bias", bias)
		}
		x := b.Quantize("x8", b.Input("x", tensor.F32, graph.Symbol("m"), graph.Size(inputs)), codes[c[1]], blocks[c[3]])
		s := load(t, d, &b, b.ScaledMatMul("y", x, b.Param("w", quantized(t, weight, scheme)), added))
		agrees(t, s, tensors{"x": oracle.Seeded(7, 1, m, inputs)}, stored(t, fmt.Sprintf("scaled/%d/%s/%s/%s", m, c[1], scheme, c[4])))
	})
}
