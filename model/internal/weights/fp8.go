package weights

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/vkquant/vkquant/tensor"
)

// fp8 reads the checkpoints of DeepSeek, Qwen, AutoFP8 and transformers. A layer is quantized if its tensors are.
type fp8 struct {
	block               tensor.Block
	static, cacheScales bool
}

func readFP8(o *object) importer {
	c := &fp8{static: o.word("activation_scheme", "dynamic", "dynamic", "static") == "static", cacheScales: o.has("kv_cache_scheme")}
	o.word("fmt", "e4m3", "e4m3", "e5m2")
	o.word("scale_fmt", "float", "float", "ue8m0")
	if o.has("weight_block_size") {
		if c.block.Rows, c.block.Cols = o.sides("weight_block_size"); !c.static && c.block.Cols%activationGroupStep != 0 {
			o.refuse("weight_block_size", "and dynamic activations need blocks of a multiple of %d inputs", activationGroupStep)
		}
	}
	o.rest("modules_to_not_convert", "modules_to_convert", "ignored_layers", "dequantize", "expert_dtype")
	return c
}

func (c *fp8) quantizes(m *module) bool {
	return codeOf(m.peek("weight").DType).IsFloat8() || m.has("weight_scale_inv", "weight_scale")
}

func (c *fp8) matrix(m *module) *matrix {
	if c.cacheScales {
		m.passOverCacheScales()
	}
	if !c.quantizes(m) {
		return nil
	}
	name := "weight_scale_inv" // which multiplies too
	if m.has("weight_scale") || c.block.Rows == 0 && !m.has(name, "activation_scale") {
		name = "weight_scale"
	}
	down, across := m.grid(c.block)
	codes := m.take("weight", []int{m.rows, m.cols}, "F8_E4M3", "F8_E5M2")
	scales := m.take(name, []int{down, across}, "F32", "F16", "BF16", "F8_E8M0")
	x := &matrix{
		format: tensor.Format{Code: codeOf(codes.DType), Scale: codeOf(scales.DType), Block: c.block, Model: cmp.Or(m.file.model, tensor.BF16)},
		codes:  copied(codes.Data), scales: copied(scales.Data), release: m.releaseRows(codes.Data),
	}
	if scales.DType == "F8_E8M0" {
		x.format.Scale, x.scales = tensor.F32, rewrite(x.scales, across, powersOfTwo)
	}
	return x
}

// powersOfTwo widens bare exponents to f32. The greatest stands for NaN, and becomes an infinity.
func powersOfTwo(dst, exponents []byte) {
	for i, e := range exponents[:len(dst)/4] {
		binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(float32(math.Ldexp(1, int(e)-127))))
	}
}

func (c *fp8) activations(m *module) Activations {
	switch {
	case !c.quantizes(m) || m.class == "Embedding":
		return Activations{}
	case !c.static:
		return perToken(tensor.E4M3, c.block.Cols)
	case m.has("activation_scale") || m.has("weight_scale_inv") && !m.has("input_scale"):
		return m.static(tensor.E4M3, "activation_scale", "")
	}
	return m.static(tensor.E4M3, "input_scale", "")
}
