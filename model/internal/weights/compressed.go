package weights

import (
	"cmp"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

func (c *compressed) matrix(m *module) *matrix {
	if c.cacheScales {
		m.passOverCacheScales()
	}
	g := c.group(m)
	if g.weights.Code == 0 {
		if m.has("weight_scale", "weight_packed") {
			m.failf("weight", "is quantized, but config.json ignores it or has it in no group's targets")
		}
		return nil
	}
	x := &matrix{format: g.weights}
	bits, asymmetric := x.format.Code.Bits(), x.format.Shift == tensor.ZeroPoint
	down, across := m.grid(x.format.Block)
	gapped := false
	if g.packed {
		gapped = m.packedRows(x)
	} else {
		dtype := "I8"
		if x.format.Code.IsFloat8() {
			dtype = "F8_E4M3"
		}
		codes := m.take("weight", []int{m.rows, m.cols}, dtype).Data
		x.codes, x.release = narrowed(codes, m.cols, bits), m.releaseRows(codes)
	}
	scales := m.floats("weight_scale", down, across)
	x.scales, x.format.Scale = copied(scales.Data), codeOf(scales.DType)
	x.format.Model = cmp.Or(m.file.model, x.format.Scale)

	switch {
	case !asymmetric:
		m.zeroed("weight_zero_point")
	case g.packed && m.peek("weight_zero_point").DType == "I32":
		x.zeros = m.packedZeros(down, across, bits, gapped)
	default:
		x.zeros = zeroPoints(m.take("weight_zero_point", []int{down, across}, "I8").Data, bits)
	}
	// Some writers store the −1s with which the order starts out, even for a layer that has none.
	if order := m.peek("weight_g_idx"); !g.sorted && !slices.ContainsFunc(order.Data, func(b byte) bool { return b != 0xFF }) {
		m.file.use(order.Name)
	} else if across > 1 || order.DType != "" {
		m.take("weight_g_idx", []int{m.cols}, "I32")
		x.groups = m.groups("weight_g_idx", across)
	}
	return x
}

// packedRows gives x its codes, and reports whether they are in the older packing, in which none crosses a word.
func (m *module) packedRows(x *matrix) (gapped bool) {
	bits := x.format.Code.Bits()
	each, stream := 32/bits, words(m.cols, bits)
	count := codec.CeilDiv(m.cols, each)
	if gapped = 32%bits != 0 && len(m.peek("weight_packed").Data)/4/m.rows == count; !gapped {
		count = stream
	}
	data := m.take("weight_packed", []int{m.rows, count}, "I32").Data
	all := codec.View[uint32](data)
	if gapped && count == stream {
		// Rows this short are as long in both packings, but only the older leaves the top of every word empty.
		gapped = !slices.ContainsFunc(all, func(word uint32) bool { return word>>(each*bits) != 0 })
	}
	if x.codes = padded(data, 4*count); gapped {
		x.codes = eachRow(func(dst []byte, row int) error {
			closeUp(dst, all[row*count:][:count], each*bits)
			return nil
		})
	}
	x.codes, x.release = signed(x.codes, m.cols, bits), m.releaseRows(data)

	t := m.take("weight_shape", []int{2}, "I64", "I32")
	shape := codec.View[int64](t.Data)
	if narrow := codec.View[int32](t.Data); t.DType == "I32" {
		shape = []int64{int64(narrow[0]), int64(narrow[1])}
	}
	if !slices.Equal(shape, []int64{int64(m.rows), int64(m.cols)}) {
		m.failf("weight_shape", "holds %v, but config.json implies [%d %d] (%s)", shape, m.rows, m.cols, m.keys)
	}
	return gapped
}

// packedZeros reads zero points that are packed down each column.
func (m *module) packedZeros(down, across, bits int, gapped bool) plane {
	each, stream := 32/bits, words(down, bits)
	count := codec.CeilDiv(down, each)
	if count != stream {
		gapped = len(m.peek("weight_zero_point").Data)/4/across == count
	}
	if !gapped {
		count = stream
	}
	all := codec.View[uint32](m.take("weight_zero_point", []int{count, across}, "I32").Data)
	mask, half := uint32(1)<<bits-1, uint32(1)<<(bits-1)
	return eachRow(func(dst []byte, row int) error {
		bit := row * bits
		if gapped {
			bit = row/each*32 + row%each*bits
		}
		// The two are the same row of words unless the fields straddle.
		low, high := all[bit/32*across:][:len(dst)], all[(bit+bits-1)/32*across:][:len(dst)]
		for group := range dst {
			dst[group] = byte(uint32((uint64(high[group])<<32|uint64(low[group]))>>(bit&31))&mask - half)
		}
		return nil
	})
}

func (c *compressed) activations(m *module) Activations {
	g := c.group(m)
	switch {
	case !g.static:
		return g.input
	case g.input.Format.Shift == tensor.ZeroPoint:
		return m.static(g.input.Format.Code, "input_scale", "input_zero_point")
	}
	m.zeroed("input_zero_point")
	return m.static(g.input.Format.Code, "input_scale", "")
}

// passOverCacheScales accepts the scales for an 8-bit KV cache that lie beside a layer. The cache has a type of its own.
func (m *module) passOverCacheScales() {
	parent := m.name[:strings.LastIndex(m.name, ".")+1]
	for _, name := range []string{"k_scale", "v_scale", "kv_scale", "k_zero_point", "v_zero_point", "k_proj.output_scale", "v_proj.output_scale"} {
		m.file.use(parent + name)
	}
}
