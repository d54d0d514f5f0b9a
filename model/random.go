package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// randomPrefix starts the name of a model with seeded weights, which needs no download.
const randomPrefix = "random:"

const mostRandomLayers = 256

// randomConfig returns the config of a well-known shape. As in llama3-8b,layers=4, the name may set the count of layers.
func randomConfig(name string) (config, error) {
	type keys = map[string]any
	shape := func(modelType string, vocab, hidden, inner, layers, heads, kvHeads, positions int, theta float32, more keys) keys {
		all := keys{
			"model_type": modelType, "vocab_size": vocab, "hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers,
			"num_attention_heads": heads, "num_key_value_heads": kvHeads, "max_position_embeddings": positions, "rope_theta": theta, "rms_norm_eps": 1e-5,
		}
		maps.Copy(all, more)
		return all
	}
	tied := keys{"tie_word_embeddings": true}
	shapes := map[string]keys{
		"llama3-8b":    shape("llama", 128256, 4096, 14336, 32, 32, 8, 8192, 5e5, nil),
		"llama3.2-1b":  shape("llama", 128256, 2048, 8192, 16, 32, 8, 131072, 5e5, tied),
		"llama2-7b":    shape("llama", 32000, 4096, 11008, 32, 32, 32, 4096, 1e4, nil),
		"smollm2-135m": shape("llama", 49152, 576, 1536, 30, 9, 3, 8192, 1e5, tied),
		"tiny":         shape("llama", 512, 64, 160, 2, 4, 2, 4096, 1e4, tied),
		"mistral-7b":   shape("mistral", 32000, 4096, 14336, 32, 32, 8, 32768, 1e4, nil),
		"qwen2.5-0.5b": shape("qwen2", 151936, 896, 4864, 24, 14, 2, 32768, 1e6, tied),
		"qwen3-0.6b":   shape("qwen3", 151936, 1024, 3072, 28, 16, 8, 40960, 1e6, tied),
		"gemma3-1b":    shape("gemma3_text", 262144, 1152, 6912, 26, 4, 1, 32768, 1e6, keys{"sliding_window": 512}),
		"phi3-mini":    shape("phi3", 32064, 3072, 8192, 32, 32, 32, 4096, 1e4, keys{"sliding_window": 2047}),
		"minilm-l6":    {"model_type": "bert", "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
		"gpt2":         {"model_type": "gpt2"},
	}
	base, option, hasOption := strings.Cut(strings.ToLower(name), ",")
	chosen := shapes[base]
	if chosen == nil {
		return config{}, fmt.Errorf("there is no model %s%s: the shapes are %s", randomPrefix, name, strings.Join(slices.Sorted(maps.Keys(shapes)), ", "))
	}
	if hasOption {
		count, ok := strings.CutPrefix(option, "layers=")
		layers, err := strconv.Atoi(count)
		if !ok || err != nil || layers < 1 || layers > mostRandomLayers {
			return config{}, fmt.Errorf("%s%s: only layers=N may follow the shape, with N from 1 to %d", randomPrefix, name, mostRandomLayers)
		}
		chosen["num_hidden_layers"], chosen["n_layer"] = layers, layers
	}
	text, err := json.Marshal(chosen)
	if err != nil {
		return config{}, err
	}
	return decodeConfig(randomPrefix+name, func(into any) error { return json.Unmarshal(text, into) })
}
