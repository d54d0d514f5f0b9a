package weights

import (
	"cmp"

	"github.com/vkquant/vkquant/tensor"
)

// own reads the quant_method vkquant, which docs/saving.md specifies: the layout of compressed-tensors, with e5m2 and
// float offsets. It maps a module's name to its group. Every version that was ever written must stay readable.
type own map[string]*group

const ownVersion = 1

func readOwn(o *object) importer {
	switch version := o.number("version", 0); {
	case version > ownVersion:
		o.refuse("version", "which a later vkquant wrote: this one reads up to %d, so upgrade it", ownVersion)
	case version < 1:
		o.refuse("version", "and should be from 1 to %d", ownVersion)
	}
	modules, groups := own{}, o.object("config_groups")
	for _, name := range groups.keys {
		settings := groups.object(name)
		g := readOwnGroup(settings)
		for _, target := range settings.texts("targets") {
			if modules[target] != nil {
				settings.refuse("targets", "and %q is in a group already", target)
			}
			modules[target] = g
		}
		settings.rest()
	}
	o.rest("quantization_status", "format")
	return modules
}

func readOwnGroup(o *object) *group {
	g, weights := &group{}, o.object("weights")
	g.weights, _ = readArguments(weights, "tensor", "channel", "group", "block")
	if g.weights.Code = readEncoding(weights, g.weights.Code); g.weights.Shift == tensor.ZeroPoint && weights.flag("offset", false) {
		g.weights.Shift = tensor.Offset
	}
	weights.rest()
	if g.packed = g.weights.Code.IsInt(); g.packed {
		o.word("format", "", "pack-quantized")
	} else {
		o.word("format", "", "float-quantized")
	}
	if o.has("input_activations") {
		input := o.object("input_activations")
		input.has("encoding") // before readInput refuses what it does not know
		if g.readInput(input); g.static {
			input.refuse("dynamic", "and should be true")
		}
		g.input.Format.Code = readEncoding(input, g.input.Format.Code)
	}
	return g
}

func readEncoding(o *object, code tensor.DType) tensor.DType {
	if !code.IsFloat8() {
		o.unsupported("encoding")
	} else if o.word("encoding", "e4m3", "e4m3", "e5m2") == "e5m2" {
		return tensor.E5M2
	}
	return code
}

func (modules own) matrix(m *module) *matrix {
	g := modules[m.name]
	if g == nil {
		if m.has("weight_scale", "weight_packed") {
			m.failf("weight", "is quantized, but config.json has it in no group's targets")
		}
		return nil
	}
	x := &matrix{format: g.weights}
	bits, block := x.format.Code.Bits(), x.format.Block
	down, across := m.grid(block)
	if g.packed {
		m.packedRows(x) // for its checks: no version has gaps between words
		x.codes = signed(padded(m.peek("weight_packed").Data, 4*words(m.cols, bits)), m.cols, bits)
	} else {
		dtype := map[tensor.DType]string{tensor.E4M3: "F8_E4M3", tensor.E5M2: "F8_E5M2"}[x.format.Code]
		codes := m.take("weight", []int{m.rows, m.cols}, dtype).Data
		x.codes, x.release = copied(codes), m.releaseRows(codes)
	}
	scales := m.floats("weight_scale", down, across)
	x.scales, x.format.Scale = copied(scales.Data), codeOf(scales.DType)
	x.format.Model = cmp.Or(m.file.model, x.format.Scale)
	switch {
	case x.format.Shift == tensor.Symmetric:
	case x.format.Shift == tensor.Offset:
		x.zeros = copied(m.take("weight_offset", []int{down, across}, scales.DType).Data)
	case block.Rows == 1:
		x.zeros = m.packedZeros(down, across, bits, false)
	default:
		x.zeros = zeroPoints(m.take("weight_zero_point", []int{down, across}, "I8").Data, bits)
	}
	return x
}

func (modules own) activations(m *module) Activations {
	return cmp.Or(modules[m.name], &group{}).input
}
