package weights

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/tensor"
)

// torchao reads flattened tensor subclasses, each of which the file's metadata describes.
type torchao struct{}

func readTorchao(o *object) importer { //nolint:unparam // an empty struct is not nil
	if !o.has("quant_type") {
		o.refuse("quant_type", "and should hold torchao's config")
	}
	types := o.object("quant_type")
	for _, key := range types.keys {
		checkTorchaoConfig(types.object(key), true)
	}
	o.rest("quant_type_kwargs", "modules_to_not_convert", "include_input_output_embeddings", "untie_embedding_weights")
	return torchao{}
}

// checkTorchaoConfig refuses, before any download, the configs that make other kinds of tensor.
func checkTorchaoConfig(o *object, outermost bool) {
	kind, data := get(o, "_type", "", "a string"), o.object("_data")
	if outermost && strings.HasSuffix(kind, "FqnToConfig") {
		for _, key := range []string{"fqn_to_config", "module_fqn_to_config"} {
			configs := data.object(key)
			for _, name := range configs.keys {
				checkTorchaoConfig(configs.object(name), false)
			}
		}
		return
	}
	oneOf(o, "_type", kind, "Float8WeightOnlyConfig", "Float8DynamicActivationFloat8WeightConfig", "Int8WeightOnlyConfig",
		"Int8DynamicActivationInt8WeightConfig", "Int8StaticActivationInt8WeightConfig", "IntxWeightOnlyConfig", "Int8DynamicActivationIntxWeightConfig")
	enum(data, "intx_packing_format", "unpacked_to_int8", "unpacked_to_int8")
}

// enum returns a dtype or an enum's member, which torchao writes as a string or as an object that holds one.
func enum(o *object, key, otherwise string, allowed ...string) string {
	if o.is(key, '{') {
		return o.object(key).word("_data", "", allowed...)
	}
	return o.word(key, otherwise, allowed...)
}

// describe returns the class and attributes of a module's weights. Plain floats have no class.
func (torchao) describe(m *module) (class string, attributes *object) {
	name := m.name + ".weight"
	text, ok := m.file.metadata[name]
	if !m.has("_weight_qdata", "_weight_scale") && (!ok || m.has("weight")) {
		return "", nil
	}
	o := newObject(fmt.Sprintf("%s: __metadata__.%s.", m.file.Path(m.name+"._weight_qdata"), printable(name)), []byte(text), &m.err)
	if class = get(o, "_type", "", "a string"); class == "Tensor" {
		return "", nil
	}
	return oneOf(o, "_type", class, "Float8Tensor", "Int8Tensor", "IntxUnpackedToInt8Tensor"), o.object("_data")
}

// lists reports whether the file has one of a weight's optional tensors, or says that it should.
func (torchao) lists(m *module, name string) bool {
	return m.has("_weight_"+name) || strings.Contains(m.file.metadata[m.name+".weight"], strconv.Quote(name))
}

func (c torchao) matrix(m *module) *matrix {
	class, o := c.describe(m)
	if class == "" {
		return nil
	}
	dtypes := []string{"I8"}
	if class == "Float8Tensor" {
		dtypes = []string{"F8_E4M3", "F8_E5M2"}
	}
	codes := m.take("_weight_qdata", []int{m.rows, m.cols}, dtypes...)
	f := tensor.Format{Code: cmp.Or(codeOf(codes.DType), tensor.Int8), Model: torchFloat(enum(o, "dtype", "", "float32", "float16", "bfloat16"))}
	if class == "IntxUnpackedToInt8Tensor" {
		f.Code = tensor.DType(enum(o, "target_dtype", "", "int1", "int2", "int3", "int4", "int5", "int6", "int7", "int8")[3] - '0')
	}
	f.Block.Rows, f.Block.Cols = o.sides("block_size")
	if f.Block.Cols >= m.cols {
		if f.Block.Cols = 0; f.Block.Rows >= m.rows {
			f.Block.Rows = 0
		}
	}
	down, across := m.grid(f.Block)
	scales := m.floats("_weight_scale", down, across)
	f.Scale = codeOf(scales.DType)
	x := &matrix{format: f, codes: narrowed(codes.Data, m.cols, f.Code.Bits()), scales: copied(scales.Data), release: m.releaseRows(codes.Data)}
	if f.Code.IsInt() && c.lists(m, "zero_point") {
		// Symmetric codes come with zero points too.
		if zeros := m.take("_weight_zero_point", []int{down, across}, "I8").Data; !allZeros(zeros) {
			x.format.Shift, x.zeros = tensor.ZeroPoint, zeroPoints(zeros, f.Code.Bits())
		}
	}
	if c.lists(m, "act_pre_scale") {
		m.failf("_weight_act_pre_scale", "scales each input of its layer, which is not supported")
	}
	o.rest("mm_config", "kernel_preference", "reduce_range", "act_quant_kwargs", "activation_quantization")
	return x
}

func (c torchao) activations(m *module) Activations {
	class, o := c.describe(m)
	switch {
	case class == "":
		return Activations{}
	case o.has("activation_quantization"):
		enum(o, "activation_quantization", "", "int8_asym_per_token")
		a := perToken(tensor.Int8, 0)
		a.Format.Shift = tensor.ZeroPoint
		return a
	case !o.has("act_quant_kwargs"):
		return Activations{}
	}
	o = o.object("act_quant_kwargs").object("_data")
	a := perToken(tensor.Int8, readTorchaoGroup(o.object("granularity")))
	if class == "Float8Tensor" {
		if a.Format.Code = tensor.E4M3; enum(o, "float8_dtype", "float8_e4m3fn", "float8_e4m3fn", "float8_e5m2") == "float8_e5m2" {
			a.Format.Code = tensor.E5M2
		}
	} else if enum(o, "mapping_type", "symmetric", "symmetric", "asymmetric") == "asymmetric" {
		a.Format.Shift = tensor.ZeroPoint
	}
	o.rest("mm_config", "kernel_preference")
	switch {
	case !c.lists(m, "act_quant_scale"):
		return a
	case a.Format.Shift == tensor.ZeroPoint:
		return m.static(a.Format.Code, "_weight_act_quant_scale", "_weight_act_quant_zero_point")
	}
	m.zeroed("_weight_act_quant_zero_point")
	return m.static(a.Format.Code, "_weight_act_quant_scale", "")
}

// readTorchaoGroup returns how many of a token's inputs share a scale, or 0 for all.
func readTorchaoGroup(granularity *object) int {
	if oneOf(granularity, "_type", get(granularity, "_type", "", "a string"), "PerRow", "PerToken", "PerTensor", "PerBlock") != "PerBlock" {
		return 0
	}
	data := granularity.object("_data")
	rows, cols := data.sides("block_size")
	if rows != 1 || cols%activationGroupStep != 0 {
		data.refuse("block_size", "and should be one token by a multiple of %d inputs", activationGroupStep)
	}
	return cols
}
