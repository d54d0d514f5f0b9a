package weights

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSettingsThatCannotBeRunAreNamed(t *testing.T) {
	const ct = `"quant_method": "compressed-tensors", "format": "pack-quantized", `
	group := func(keys string) string { return ct + `"config_groups": {"g": {"targets": ["Linear"], ` + keys + `}}` }
	for keys, want := range map[string]string{
		`"quant_method": "bitsandbytes"`: `quant_method is "bitsandbytes", and only awq, compressed-tensors, fp8, gptq`,
		`"bits": 4`:                      "quant_method is missing",

		`"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"`: `format is "nvfp4-pack-quantized"`,
		ct + `"transform_config": {"config_groups": {"r1": {}}}`:                 "transform_config.config_groups is",
		ct + `"sparsity_config": {"format": "sparse-24-bitmask"}`:                "sparsity_config.format",
		ct + `"ignore": ["re:("]`:                                                `"(" is not a regular expression`,
		ct + `"ignore": "lm_head"`:                                               "ignore is \"lm_head\", and should be a list",
		ct + `"rotate": true`:                                                    "rotate is true",
		ct + `"config_groups": {"W4A16": ["Linear"]}`:                            "config_groups.W4A16 should be a JSON object",
		group(`"weights": {}`) + `, "quantization_status": "calibration"`:        "quantization_status",
		group(`"weights": {}, "format": "dense"`):                                `g.format is "dense"`,
		group(`"weights": {"num_bits": 16}`):                                     "weights.num_bits is 16",
		group(`"weights": {"num_bits": 4, "type": "float"}`):                     "weights.num_bits is 4",
		group(`"weights": {"type": "codebook"}`):                                 "weights.type",
		group(`"weights": {"strategy": "tensor_group"}`):                         "weights.strategy",
		group(`"weights": {"strategy": "group"}`):                                "weights.group_size is missing",
		group(`"weights": {"strategy": "block", "block_structure": [0, 8]}`):     "block_structure is [0,8]",
		group(`"weights": {"dynamic": true}`):                                    "weights.dynamic",
		group(`"output_activations": {"num_bits": 8}`):                           "output_activations",
		group(`"input_activations": {"num_bits": 4}`):                            "input_activations.num_bits",
		group(`"input_activations": {"dynamic": "local"}`):                       "input_activations.dynamic",
		group(`"input_activations": {"group_size": 32}`):                         "input_activations.strategy",
		group(`"input_activations": {"group_size": 16, "dynamic": true}`):        "input_activations.group_size is 16",

		`"quant_method": "fp8", "fmt": "e2m1"`:                             `fmt is "e2m1"`,
		`"quant_method": "fp8", "weight_block_size": [128]`:                "weight_block_size is [128]",
		`"quant_method": "gptq", "bits": 5`:                                "bits is 5, and only 2, 3, 4 or 8",
		`"quant_method": "gptq", "bits": 4, "group_size": 0`:               "group_size is 0",
		`"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"`: `checkpoint_format is "marlin"`,
		`"quant_method": "gptq", "bits": 4, "pack_dtype": "int16"`:         "pack_dtype",
		`"quant_method": "gptq", "bits": 4, "rotation": "hadamard"`:        "rotation",
		`"quant_method": "gptq", "bits": 4, "dynamic": {"x": {"bits": 6}}`: "dynamic.x.bits is 6",
		`"quant_method": "awq", "zero_point": false`:                       "zero_point is false",
		`"quant_method": "awq", "bits": 3`:                                 "bits is 3",

		`"quant_method": "torchao", "quant_type": {"default": {"_type": "Int4WeightOnlyConfig"}}`: `_type is "Int4WeightOnlyConfig"`,
		`"quant_method": "torchao", "quant_type": "int4_weight_only"`:                             "quant_type should be a JSON object",
		`}, "quantization": {"bits": 4, "mode": "mxfp4"`:                                          `quantization.mode is "mxfp4"`,
		`}, "quantization": {"lm_head": {"bits": 7}`:                                              "quantization.lm_head.bits is 7",
	} {
		_, err := settingsOf(t, t.TempDir(), `{"quantization_config": {`+keys+`}}`)
		wantError(t, err, "config.json: quantization")
		wantError(t, err, want)
	}
}

func TestSettingsAsWritersLeaveThem(t *testing.T) {
	for _, config := range []string{
		`{"compression_config": {"quant_method": "compressed-tensors", "format": "int-quantized", "quantization_status": "frozen", "config_groups": {"g": {
			"targets": ["Linear"], "output_activations": null, "weights": {"strategy": "block", "block_structure": "128x128", "observer": "minmax"}}},
			"sparsity_config": {"format": "dense", "global_sparsity": 0.1}, "transform_config": {}, "global_compression_ratio": 1.2}}`,
		`{"quantization_config": {"quant_method": "gptq", "bits": 4, "damp_percent": 0.1, "true_sequential": true, "exllama_config": {"version": 1}}}`,
		"\uFEFF" + `{"quantization": {"group_size": 64, "bits": 4, "lm_head": false, "model.embed_tokens": true}}`,
	} {
		if s, err := settingsOf(t, t.TempDir(), config); err != nil || s.importer == nil {
			t.Errorf("%s gives %v, with error %v", config, s, err)
		}
	}
}

func TestGPTQSettingsInAFileOfTheirOwn(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "quantize_config.json"), []byte(`{"bits": 3}`), 0o600))
	for config, bits := range map[string]int{
		`{}`: 3, `{"quantization_config": {"quant_method": "gptq"}}`: 3, `{"quantization_config": {"quant_method": "gptq", "bits": 8}}`: 8,
	} {
		s, err := settingsOf(t, dir, config)
		if must(t, err); s.importer.(*gptq).bits != bits {
			t.Errorf("%s gives %+v, want %d bits", config, s.importer, bits)
		}
	}
}
