package weights

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/tensor"
)

// Settings says how a folder's tensors are quantized. The zero value is not at all.
type Settings struct {
	importer importer
	model    tensor.DType // the config's dtype, if it names one
}

// importer is one quant_method, with its settings. It reports a fault to the module.
type importer interface {
	// matrix returns a module's quantized weights, or nil if they are plain floats.
	matrix(m *module) *matrix
	// activations returns how a module quantizes its input.
	activations(m *module) Activations
}

// methods maps each quant_method to the reader of its settings.
func methods() map[string]func(*object) importer {
	return map[string]func(*object) importer{
		"awq":                readAWQ,
		"compressed-tensors": readCompressed,
		"fp8":                readFP8,
		"gptq":               readGPTQ,
		"torchao":            readTorchao,
		"vkquant":            readOwn,
	}
}

// ReadSettings reads them from config.json, and from any other file that optional fetches and gives the path of.
func ReadSettings(config string, optional func(name string) (string, error)) (Settings, error) {
	var err error
	top := readObject(config, &err)
	dtype := cmp.Or(get(top, "dtype", "", "a string"), get(top, "torch_dtype", "", "a string"))
	s := Settings{model: torchFloat(dtype)}
	key := "quantization_config"
	if !top.has(key) {
		key = "compression_config"
	}
	o, method := top.object(key), ""
	// AutoGPTQ keeps its settings in a file of their own.
	if err == nil && !top.has("quantization") && (!top.has(key) || get(o, "quant_method", "", "a string") == "gptq" && !o.has("bits")) {
		path, fetchErr := optional("quantize_config.json")
		if err = cmp.Or(err, fetchErr); path != "" {
			o, method = readObject(path, &err), "gptq"
		}
	}
	switch {
	case top.has("quantization"): // MLX repeats it as quantization_config, or leaves there what it converted from
		s.importer = readMLX(top.object("quantization"))
	case top.has(key) || method != "":
		table := methods()
		s.importer = table[o.word("quant_method", method, slices.Sorted(maps.Keys(table))...)](o)
	}
	if err != nil {
		return Settings{}, err
	}
	return s, nil
}

func readObject(path string, err *error) *object {
	var data json.RawMessage
	*err = cmp.Or(*err, textfile.ReadJSON(path, &data))
	return newObject(path+": ", data, err)
}

// torchFloat returns the type that PyTorch calls name, or 0.
func torchFloat(name string) tensor.DType {
	return map[string]tensor.DType{"float32": tensor.F32, "float16": tensor.F16, "bfloat16": tensor.BF16}[name]
}

// weightsOnly is part of the importers of formats that quantize no activations.
type weightsOnly struct{}

func (weightsOnly) activations(*module) Activations { return Activations{} }
