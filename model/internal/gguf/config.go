package gguf

import (
	"math"
	"regexp"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/model/internal/sentence"
)

// Config is what a file says of its network.
type Config struct {
	// Keys is the config.json that it implies.
	Keys map[string]any
	// Divisors, if not nil, has a positive number for each rotary pair, which divides its frequency.
	Divisors []float32
	// Sentence is how an encoder pools its tokens, if the file says.
	Sentence *sentence.Pipeline
	// sources has the file's key for some of Keys.
	sources map[string]string
}

var wordPattern = regexp.MustCompile(`[\w.]+`)

// Reword puts the file's keys in place of config.json's, in a message.
func (c Config) Reword(text string) string {
	return wordPattern.ReplaceAllStringFunc(text, func(word string) string {
		if source, ok := c.sources[word]; ok {
			return source
		}
		return word
	})
}

// configurer writes a Config, from the keys under the architecture's name and from which tensors there are.
type configurer struct {
	*keys
	Config
	architecture
	tensor func(name string) (gguf.Tensor, bool)
	// headerOnly says that the tensors cannot be read.
	headerOnly bool
	// consumed has the tensors that became part of the config.
	consumed []string
	// heads, kvHeads and headDim are positive, even after a fault.
	heads, kvHeads, headDim int64
}

func configure(m gguf.Metadata, tensor func(name string) (gguf.Tensor, bool), headerOnly bool) (*configurer, error) {
	a, err := architectureOf(m)
	if err != nil {
		return nil, err
	}
	c := &configurer{
		keys: newKeys(m, a.name+"."), architecture: a, tensor: tensor, headerOnly: headerOnly,
		Config: Config{Keys: map[string]any{"model_type": a.name}, sources: map[string]string{"vocab_size": "the vocabulary"}},
	}
	if experts := get(c.keys, "expert_count", int64(0)); experts > 1 {
		c.failf("%sexpert_count is %d, and mixtures of experts are not supported", c.prefix, experts)
	}
	c.ignore("expert_used_count", "tensor_data_layout", "vocab_size") // the table of tokens says how many there are
	if table, ok := tensor("token_embd.weight"); ok && len(table.Shape) == 2 {
		c.Keys["vocab_size"] = table.Shape[0]
	} else {
		c.failf("there is no matrix %q, so this is not a whole model", "token_embd.weight")
	}
	a.configure(c)
	return c, c.finish()
}

func (c *configurer) hasTensor(name string) bool {
	_, ok := c.tensor(name)
	return ok
}

// set gives a key of config.json a value that came from a key of the file.
func (c *configurer) set(name, key string, value any) {
	c.Keys[name], c.sources[name] = value, c.prefix+key
}

// size copies a count, which is required unless absent is positive.
func (c *configurer) size(name, key string, absent int64) int64 {
	n := absent
	if absent < 1 || c.has(key) {
		n = need[int64](c.keys, key)
	}
	if n < 1 || n > math.MaxInt32 {
		c.failf("%s must be from 1 to %d, not %d", c.prefix+key, math.MaxInt32, n)
		n = 1
	}
	c.set(name, key, n)
	return n
}

// float copies a number, which the families hold as an f32.
func (c *configurer) float(name, key string, value float64) {
	if c.set(name, key, value); value <= 0 || value > math.MaxFloat32 {
		c.failf("%s must be a positive f32, not %g", c.prefix+key, value)
	}
}

// generative is for the architectures that predict tokens. Without a head of its own, a model's is tied.
func (c *configurer) generative() {
	c.Keys["tie_word_embeddings"] = !c.hasTensor("output.weight")
	only(c.keys, "attention.causal", true)
	c.ignore("pooling_type") // which does not touch the logits
}

// decoder is what Llama and its descendants have in common. It returns how much of a head turns.
func (c *configurer) decoder() (turning int64) {
	c.generative()
	c.size("num_hidden_layers", "block_count", 0)
	c.size("max_position_embeddings", "context_length", 0)
	c.size("intermediate_size", "feed_forward_length", 0)
	hidden := c.size("hidden_size", "embedding_length", 0)
	c.heads = c.size("num_attention_heads", "attention.head_count", 0)
	c.kvHeads = c.size("num_key_value_heads", "attention.head_count_kv", c.heads)
	c.headDim = c.size("head_dim", "attention.key_length", max(hidden/c.heads, 1))
	only(c.keys, "attention.value_length", c.headDim)
	c.float("rms_norm_eps", "attention.layer_norm_rms_epsilon", need[float64](c.keys, "attention.layer_norm_rms_epsilon"))
	c.ignore("attention.layer_norm_epsilon")
	c.Keys["attention_bias"] = c.hasTensor("blk.0.attn_q.bias") || c.hasTensor("blk.0.attn_qkv.bias")
	c.Keys["mlp_bias"] = c.hasTensor("blk.0.ffn_up.bias")
	turning = get(c.keys, "rope.dimension_count", c.headDim)
	if c.name != "phi3" {
		only(c.keys, "rope.dimension_count", c.headDim)
	}
	c.rope(turning / 2)
	return turning
}

// window copies a sliding window, if there is one.
func (c *configurer) window() bool {
	const key = "attention.sliding_window"
	return get(c.keys, key, int64(0)) != 0 && c.size("sliding_window", key, 0) > 0
}

func (c *configurer) llama() {
	if c.decoder(); c.window() {
		c.Keys["model_type"] = "mistral"
	}
}

func (c *configurer) qwen() { c.decoder() }

func (c *configurer) phi3() {
	if turning := c.decoder(); turning != c.headDim {
		// The family rounds down the product of this and a head's width.
		c.set("partial_rotary_factor", "rope.dimension_count/"+c.prefix+"attention.key_length", math.Nextafter(float64(turning)/float64(c.headDim), 2))
	}
	c.window()
}

func (c *configurer) gemma3() {
	c.decoder()
	c.ignoreUnder("mm.", "vision.")
	c.Keys["model_type"], c.Keys["query_pre_attn_scalar"] = "gemma3_text", c.headDim
	if c.Keys["num_hidden_layers"] == int64(62) { // no key records that the 27B model differs
		c.Keys["query_pre_attn_scalar"] = c.Keys["hidden_size"].(int64) / c.heads
	}
	c.float("rope_local_base_freq", "rope.freq_base_swa", get(c.keys, "rope.freq_base_swa", 1e4))
	if limit := get(c.keys, "final_logit_softcapping", 0.0); limit != 0 {
		c.float("final_logit_softcapping", "final_logit_softcapping", limit)
	}
	const pattern = "attention.sliding_window_pattern"
	sliding, listed := c.all[c.prefix+pattern].([]bool)
	switch c.ignore(pattern); {
	case !c.window():
		c.Keys["sliding_window_pattern"] = 1
	case listed:
		kinds := make([]string, len(sliding))
		for i, s := range sliding {
			kinds[i] = map[bool]string{false: "full_attention", true: "sliding_attention"}[s]
		}
		c.set("layer_types", pattern, kinds)
	default:
		c.size("sliding_window_pattern", pattern, 6)
	}
}

// classic is what GPT-2 and BERT have in common. It takes config.json's names for their keys.
func (c *configurer) classic(layers, positions, inner, hidden, heads, epsilon string) {
	c.size(layers, "block_count", 0)
	c.size(positions, "context_length", 0)
	c.size(inner, "feed_forward_length", 0)
	width := c.size(hidden, "embedding_length", 0)
	c.heads = c.size(heads, "attention.head_count", 0)
	c.kvHeads, c.headDim = c.heads, max(width/c.heads, 1)
	only(c.keys, "attention.head_count_kv", c.heads)
	only(c.keys, "attention.key_length", c.headDim)
	only(c.keys, "attention.value_length", c.headDim)
	c.float(epsilon, "attention.layer_norm_epsilon", need[float64](c.keys, "attention.layer_norm_epsilon"))
}

func (c *configurer) gpt2() {
	c.generative()
	c.classic("n_layer", "n_positions", "n_inner", "n_embd", "n_head", "layer_norm_epsilon")
}

func (c *configurer) bert() {
	c.classic("num_hidden_layers", "max_position_embeddings", "intermediate_size", "hidden_size", "num_attention_heads", "layer_norm_eps")
	only(c.keys, "attention.causal", false)
	c.ignore("classifier.output_labels") // converters copy a config's labels, classifier or none
	if types, _ := c.tensor("token_types.weight"); len(types.Shape) == 2 {
		c.Keys["type_vocab_size"] = types.Shape[0]
	} else {
		c.Keys["type_vocab_size"] = 1
	}
	const none, mean, first = 0, 1, 2
	switch pooling := get(c.keys, "pooling_type", int64(none)); pooling {
	case none:
	case mean, first: // no key says whether to normalize, and llama.cpp does
		c.Sentence = &sentence.Pipeline{MaxTokens: math.MaxInt32, First: pooling == first, Normalize: true}
	default:
		c.failf("%spooling_type is %d, and only 0 (none), 1 (mean) and 2 (cls) are supported", c.prefix, pooling)
	}
}
