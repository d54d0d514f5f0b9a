package quant

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/tensor"
)

// Scheme says how a model's weights, activations and KV cache are stored. The zero Scheme keeps weights as stored.
// Options that the text left open take their defaults when a format is asked for.
type Scheme struct {
	weights  tensor.DType
	block    tensor.Block
	hasBlock bool
	shift    tensor.Shift
	hasShift bool
	scale    tensor.DType
	act      tensor.DType // none is F32, and auto is 0
	actGroup int
	embed    tensor.DType
	kv       tensor.DType
	// exact keeps the defaults to torchao's.
	exact bool
}

// ForMethod returns the scheme with the defaults that suit a method. Without it they are those of [Search].
func (s Scheme) ForMethod(method Method) Scheme {
	s.exact = method == MinMax && s.weights != 0
	return s
}

// WeightFormat returns the format for a linear layer's weights that are now in the stored format.
func (s Scheme) WeightFormat(stored tensor.Format) tensor.Format {
	if s.weights == 0 {
		return stored
	}
	if s.weights.IsFloat() {
		return tensor.Format{Code: s.weights}
	}
	f := tensor.Format{Code: s.weights, Block: s.block, Shift: s.shift, Scale: s.scale, Model: tensor.F32}
	if stored.Code.IsFloat() {
		f.Model = stored.Code
	} else if stored.Quantized() {
		f.Model = stored.Model
	}
	// Below eight bits one scale cannot serve a whole row, and a zero point is worth its byte.
	narrow := s.weights.Bits() < 8
	if !s.hasBlock {
		f.Block = tensor.Block{Rows: 1}
		if narrow {
			f.Block.Cols = 32
		}
	}
	if !s.hasShift && narrow {
		f.Shift = tensor.ZeroPoint
	}
	if f.Scale == 0 {
		switch {
		case s.weights.IsFloat8():
			f.Scale = tensor.F32
		case f.Shift == tensor.Offset:
			f.Scale = tensor.F16 // bf16 would misplace a wide grid by a good part of a step
		case f.Model == tensor.F32 && f.Block.Rows == 1 && f.Block.Cols > 0 && !s.exact:
			f.Scale = tensor.BF16 // the search fits codes to the rounded scale, so more bits gain nothing
		default:
			f.Scale = f.Model
		}
	}
	return f
}

// EmbeddingFormat returns the format for an embedding table, and so for a head that is tied to it.
// Quantized schemes default to int8, because every logit feels the table's error directly.
func (s Scheme) EmbeddingFormat(stored tensor.Format) tensor.Format {
	code := s.embed
	if code == 0 {
		if code = s.weights; code.IsInt() || code.IsFloat8() {
			code = tensor.Int8
		}
	}
	if code == s.weights {
		return s.WeightFormat(stored)
	}
	return Scheme{weights: code, exact: s.exact}.WeightFormat(stored)
}

// ActivationFormat returns the format to which inputs are quantized before they meet weights of the given format,
// and false if they stay f32. Dense weights always take f32 inputs, and so does act=auto until it is resolved.
func (s Scheme) ActivationFormat(weights tensor.Format) (tensor.Format, bool) {
	if s.act == 0 || s.act == tensor.F32 || !weights.Quantized() {
		return tensor.Format{}, false
	}
	// A head of another kind than the layers would gain error and no speed.
	if s.act.IsInt() != weights.Code.IsInt() && weights.Code != s.weights {
		return tensor.Format{}, false
	}
	f := tensor.Format{Code: s.act, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: s.actGroup}}
	if s.act.IsInt() && s.actGroup == 0 {
		f.Shift = tensor.ZeroPoint
	}
	return f, true
}

// CacheType returns the KV cache's type: f16 unless the scheme names another or has f32 weights.
func (s Scheme) CacheType() tensor.DType {
	if s.kv == 0 && s.weights == tensor.F32 {
		return tensor.F32
	}
	return cmp.Or(s.kv, tensor.F16)
}

// Resolve returns the scheme with nothing left open, for a model whose layers are in the stored format.
// If integerGroup is positive, act=auto becomes int8 in groups of that size for integer weights. Otherwise it becomes none.
func (s Scheme) Resolve(stored tensor.Format, integerGroup int) Scheme {
	w := s.WeightFormat(stored)
	r := Scheme{weights: w.Code, act: s.act, actGroup: s.actGroup}
	if w.Quantized() {
		r.block, r.hasBlock, r.shift, r.hasShift, r.scale = w.Block, true, w.Shift, w.Code.IsInt(), w.Scale
	}
	r.embed = s.EmbeddingFormat(stored).Code
	s.weights = w.Code
	r.kv = s.CacheType()
	if r.act == 0 {
		r.act = tensor.F32
		if w.Code.IsInt() && integerGroup > 0 {
			r.act, r.actGroup = tensor.Int8, integerGroup
		}
	}
	return r
}

// String returns text that parses to the same scheme.
func (s Scheme) String() string {
	if s == (Scheme{}) {
		return ""
	}
	parts := []string{"stored"}
	if s.weights != 0 {
		parts[0] = s.weights.String()
	}
	add := func(set bool, format string, value any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(s.hasBlock, "%v", s.block)
	add(s.hasShift, "%s", shiftNames()[s.shift])
	add(s.scale != 0, "scale=%v", s.scale)
	add(s.act == tensor.F32, "act=%s", "none")
	add(s.act != 0 && s.act != tensor.F32, "act=%v", s.act)
	add(s.actGroup != 0, "act-group=%d", s.actGroup)
	add(s.embed != 0, "embed=%v", s.embed)
	add(s.kv != 0, "kv=%v", s.kv)
	return strings.Join(parts, ",")
}
