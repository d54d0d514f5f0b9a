package gguf

import (
	"fmt"
	"maps"
	"math"
)

// rope reads the rotary settings. Llama 3's scaling and LongRoPE's factors come as tensors.
func (c *configurer) rope(pairs int64) {
	const scaling = "rope.scaling."
	c.float("rope_theta", "rope.freq_base", get(c.keys, "rope.freq_base", 1e4))
	c.ignore(scaling + "finetuned")
	kind, factor := get(c.keys, scaling+"type", "linear"), get(c.keys, scaling+"factor", get(c.keys, "rope.scale_linear", 0.0))
	if c.hasTensor("rope_factors_long.weight") || c.hasTensor("rope_factors_short.weight") {
		kind = "longrope"
	}
	if c.has(scaling + "original_context_length") {
		c.size("original_max_position_embeddings", scaling+"original_context_length", 0)
	}
	settings := map[string]any{"rope_type": kind, "factor": factor}
	c.sources["rope_scaling.factor"] = c.prefix + scaling + "factor"
	switch kind {
	case "none", "linear":
		if kind == "none" || factor == 0 {
			settings = nil
		}
	case "yarn":
		c.ignore(scaling + "yarn_attn_factor") // llama.cpp derives it from the factor, whatever the file says
		for name, key := range map[string]string{"beta_fast": "yarn_beta_fast", "beta_slow": "yarn_beta_slow"} {
			if c.has(scaling + key) {
				settings[name] = get(c.keys, scaling+key, 0.0)
			}
		}
		settings["truncate"] = get(c.keys, scaling+"yarn_truncate", true)
		only(c.keys, scaling+"yarn_ext_factor", 1.0)
	case "longrope":
		need[int64](c.keys, scaling+"original_context_length")
		maps.Copy(settings, map[string]any{
			"long_factor": c.divisors("rope_factors_long.weight", pairs), "short_factor": c.divisors("rope_factors_short.weight", pairs),
			"attention_factor": get(c.keys, scaling+"attn_factor", 1.0),
		})
	default:
		c.failf("%s is %q, and only none, linear, yarn and longrope are supported", c.prefix+scaling+"type", kind)
	}
	if c.Keys["rope_scaling"] = settings; kind == "longrope" {
		return
	}
	only(c.keys, scaling+"attn_factor", 1.0)
	if c.interleaved && c.hasTensor("rope_freqs.weight") {
		c.Divisors = c.divisors("rope_freqs.weight", pairs)
	}
}

func (c *configurer) divisors(name string, pairs int64) []float32 {
	c.consumed = append(c.consumed, name)
	t, ok := c.tensor(name)
	if !ok {
		c.failf("tensor %q is missing, though LongRoPE needs it", name)
		return nil
	}
	if len(t.Shape) != 1 || int64(t.Shape[0]) != pairs {
		c.failf("tensor %q has shape %v, but a head has %d rotary pairs", name, t.Shape, pairs)
		return nil
	}
	if c.headerOnly {
		return nil
	}
	values, err := floats(t)
	for _, v := range values {
		if !(v > 0 && v <= math.MaxFloat32) {
			err = fmt.Errorf("it holds %v, and a frequency's divisor must be positive and finite", v)
		}
	}
	if err != nil {
		c.failf("tensor %q: %w", name, err)
	}
	return values
}
