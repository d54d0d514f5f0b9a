package weights

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// gptq reads the layouts of AutoGPTQ and GPTQModel. A layer is quantized if its tensors are.
type gptq struct {
	weightsOnly
	gptqLayer
	// lessOne marks the first version, which stores each zero point less 1.
	lessOne bool
	dynamic []gptqRule
}

type gptqLayer struct {
	bits                int
	block               tensor.Block
	symmetric, actOrder bool
}

// gptqRule overrides the settings of the layers that it is the first to match.
type gptqRule struct {
	gptqLayer
	pattern  *regexp2.Regexp
	excludes bool
}

// readGPTQ lets unknown keys pass, since writers record dozens that steered only the calibration.
func readGPTQ(o *object) importer {
	c := &gptq{gptqLayer: readGPTQLayer(o, gptqLayer{block: tensor.Block{Rows: 1, Cols: 128}, symmetric: true})}
	format := o.word("format", "gptq", "gptq", "gptq_v2")
	if other := o.word("checkpoint_format", format, "gptq", "gptq_v2"); o.has("format") && other != format {
		o.refuse("checkpoint_format", "but format is %q", format)
	} else {
		c.lessOne = other == "gptq"
	}
	dynamic := o.object("dynamic")
	for _, key := range dynamic.keys {
		expression, excludes := strings.CutPrefix(key, "-:")
		c.dynamic = append(c.dynamic, gptqRule{
			gptqLayer: readGPTQLayer(dynamic.object(key), c.gptqLayer), excludes: excludes,
			pattern: dynamic.pattern(key, strings.TrimPrefix(expression, "+:")),
		})
	}
	return c
}

func readGPTQLayer(o *object, otherwise gptqLayer) gptqLayer {
	o.word("pack_dtype", "int32", "int32", "torch.int32")
	o.unsupported("is_marlin_format", "rotation", "adapter", "activation")
	return gptqLayer{
		bits: oneOf(o, "bits", o.number("bits", otherwise.bits), 2, 3, 4, 8), block: readGroupSize(o, otherwise.block),
		symmetric: o.flag("sym", otherwise.symmetric), actOrder: o.flag("desc_act", otherwise.actOrder),
	}
}

func readGroupSize(o *object, otherwise tensor.Block) tensor.Block {
	size := o.number("group_size", cmp.Or(otherwise.Cols, -1))
	if size < 1 && size != -1 {
		o.refuse("group_size", "and should be positive, or -1 for a whole row")
	}
	return tensor.Block{Rows: 1, Cols: max(size, 0)}
}

func (c *gptq) matrix(m *module) *matrix {
	if !m.has("qweight", "qzeros", "scales", "g_idx") {
		return nil
	}
	layer := c.gptqLayer
	if i := slices.IndexFunc(c.dynamic, func(r gptqRule) bool { return m.matches(r.pattern, m.name) }); i >= 0 {
		if layer = c.dynamic[i].gptqLayer; c.dynamic[i].excludes {
			m.failf("qweight", "is there, but the key dynamic of config.json excludes its layer")
		}
	}
	bits := layer.bits
	_, groups := m.grid(layer.block)
	down, across := words(m.cols, bits), words(m.rows, bits)
	codes := m.take("qweight", []int{down, m.rows}, "I32").Data
	zeros := m.take("qzeros", []int{groups, across}, "I32").Data
	x := m.columnMatrix(tensor.DType(bits), layer.block, codes)
	if x.codes = flipped(codes, m.rows, 4); 4*down != codec.CeilDiv(m.cols*bits, 8) {
		x.codes = rewrite(x.codes, 4*down, func(dst, src []byte) { copy(dst, src) })
	}
	x.codes = signed(x.codes, m.cols, bits)
	x.zeros = unsignedZeros(bits, c.zeroAt(codec.View[uint32](zeros), across, bits))
	if m.err == nil && layer.symmetric && c.centred(codec.View[uint32](zeros), across, m.rows, bits) {
		x.format.Shift = tensor.Symmetric
	}
	m.file.Release(zeros)
	if layer.actOrder && groups > 1 {
		m.take("g_idx", []int{m.cols}, "I32")
	}
	x.groups = m.groups("g_idx", groups)
	// AutoGPTQ gave every layer a bias, of zeros if it had none.
	if bias := m.peek("bias"); allZeros(bias.Data) {
		m.file.use(bias.Name)
	}
	return x
}

// zeroAt undoes the first version's subtraction as GPTQModel does: across the whole word, so that a zero point of 0
// gives back what it borrowed from the next, but field by field for the width that crosses words.
func (c *gptq) zeroAt(zeros []uint32, across, bits int) func(row, group int) uint32 {
	if c.lessOne && bits != 3 {
		ones := 0xFFFFFFFF / (uint32(1)<<bits - 1)
		return func(row, group int) uint32 { return (zeros[group*across+row*bits>>5] + ones) >> (row * bits & 31) }
	}
	var one uint32
	if c.lessOne {
		one = 1
	}
	return func(row, group int) uint32 { return field(zeros[group*across:], 1, row*bits, bits) + one }
}

// centred reports whether all zero points are in the middle of the range. The key sym alone does not prove it.
func (c *gptq) centred(zeros []uint32, across, rows, bits int) bool {
	at := c.zeroAt(zeros, across, bits)
	for row := range rows {
		if at(row, 0)&(1<<bits-1) != 1<<(bits-1) {
			return false
		}
	}
	return slices.Equal(zeros[across:], zeros[:len(zeros)-across])
}

// columnMatrix starts a matrix with zero points whose scales, like its codes, are stored by columns.
func (m *module) columnMatrix(code tensor.DType, block tensor.Block, codes []byte) *matrix {
	if m.class == "Embedding" {
		m.failf("qweight", "is a quantized table, which cannot be read in this format")
	}
	_, groups := m.grid(block)
	scales := m.floats("scales", groups, m.rows)
	scale := codeOf(scales.DType)
	return &matrix{
		format: tensor.Format{Code: code, Scale: scale, Block: block, Shift: tensor.ZeroPoint, Model: scale},
		scales: flipped(scales.Data, m.rows, scale.Bits()/8), release: m.releaseColumns(codes),
	}
}
