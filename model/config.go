package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// family is an architecture's config, decoded from config.json.
type family interface {
	// outline checks the config and returns its sizes.
	outline(k *checker) outline
	// build adds the network to n. It stops at the first nil node, so a false layer count costs nothing.
	build(n *net)
}

// newFamily returns a config that holds what transformers assumes for each key that is left out.
func newFamily(modelType string) family {
	switch modelType {
	case "llama":
		return newLlama()
	case "mistral", "ministral":
		return newMistral()
	case "qwen2":
		return newQwen2()
	case "qwen3":
		return newQwen3()
	case "gemma3_text":
		return newGemma3()
	case "gemma3":
		return newGemma3Multimodal()
	case "phi3":
		return newPhi3()
	case "gpt2":
		return newGPT2()
	case "bert":
		return newBERT()
	}
	return nil
}

const familyNames = "llama, mistral, ministral, qwen2, qwen3, gemma3, gemma3_text, phi3, gpt2 and bert"

// outline is what all families have in common.
type outline struct {
	vocab, hidden, inner, layers, heads, kvHeads, headDim, positions weights.Axis
	// An encoder gives a vector for each token, and no logits. Its tokens also have types.
	encoder    bool
	tokenTypes weights.Axis

	activation ir.Activate
	// rope is nil where positions are learnt. localRope, if set, replaces it in layers that have a sliding window.
	rope, localRope *rotary
	// prefix starts the names of all tensors but the head's, and buffers end the names of those that are no weights.
	prefix  string
	buffers []string
	// unread starts the names of the parts of a checkpoint that are not run, such as a vision tower.
	unread []string
}

// config is a checked config.json.
type config struct {
	outline
	family    family
	modelType string
	ends      []int
}

func readConfig(path string) (config, error) {
	return decodeConfig(path, func(into any) error { return textfile.ReadJSON(path, into) })
}

// decodeConfig checks the config that decode gives, whose errors start with where.
func decodeConfig(where string, decode func(into any) error) (config, error) {
	var keys map[string]any
	if err := decode(&keys); err != nil {
		return config{}, err
	}
	modelType, _ := keys["model_type"].(string)
	k, f := &checker{}, newFamily(modelType)
	k.supported(keys)
	if keys["model_type"] == nil {
		k.failf("model_type is missing; the supported types are %s", familyNames)
	} else if f == nil {
		k.failf("model_type is %q, and only %s are supported", fmt.Sprint(keys["model_type"]), familyNames)
	}
	c := config{family: f, modelType: modelType}
	if k.err == nil {
		var tokens struct {
			Ends oneOrMany[int] `json:"eos_token_id"`
			Text struct {
				Ends oneOrMany[int] `json:"eos_token_id"`
			} `json:"text_config"`
		}
		if err := cmp.Or(decode(f), decode(&tokens)); err != nil {
			return config{}, err
		}
		c.outline, c.ends = f.outline(k), slices.Concat(tokens.Ends, tokens.Text.Ends)
	}
	if k.err != nil {
		return config{}, fmt.Errorf("%s: %w", where, k.err)
	}
	return c, nil
}

// checker keeps the first fault of a config.
type checker struct{ err error }

func (k *checker) failf(format string, args ...any) {
	k.err = cmp.Or(k.err, fmt.Errorf(format, args...))
}

// supported refuses the keys that would change the result of any family.
func (k *checker) supported(keys map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch value := keys[key]; key {
		case "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts":
			if count, _ := value.(float64); count > 1 {
				k.failf("%s is %v (model_type %v), and mixtures of experts are not supported", key, count, keys["model_type"])
			}
		case "is_causal":
			if value == false && keys["model_type"] != "bert" {
				k.failf("is_causal is false, and only causal attention is supported")
			}
		}
	}
}

// axis returns a size that is at least 1, even after a fault, so that later checks may divide by it.
func (k *checker) axis(key string, size int) weights.Axis {
	if size < 1 || size > math.MaxInt32 {
		k.failf("%s must be from 1 to %d, not %d", key, math.MaxInt32, size)
		size = 1
	}
	return weights.Axis{Size: size, Key: key}
}

func (k *checker) positive(key string, value float64) {
	if value <= 0 {
		k.failf("%s must be positive, not %g", key, float32(value))
	}
}

// heads returns the count of KV heads and the width of a head, which a config may leave to follow from the rest.
func (k *checker) heads(hidden, heads weights.Axis, kvHeads, headDim *int) (kv, width weights.Axis) {
	kv = k.axis("num_key_value_heads", *cmp.Or(kvHeads, &heads.Size))
	if heads.Size%kv.Size != 0 {
		k.failf("%s (%d) must be a multiple of %s (%d)", heads.Key, heads.Size, kv.Key, kv.Size)
	}
	if headDim != nil {
		width = k.axis("head_dim", *headDim)
	} else {
		if hidden.Size%heads.Size != 0 {
			k.failf("%s (%d) must be a multiple of %s (%d)", hidden.Key, hidden.Size, heads.Key, heads.Size)
		}
		width = k.axis(hidden.Key+"/"+heads.Key, hidden.Size/heads.Size)
	}
	if width.Size%4 != 0 || width.Size > ir.MaxHeadDim {
		k.failf("%s is %d, and heads must be a multiple of 4 wide, up to %d", width.Key, width.Size, ir.MaxHeadDim)
	}
	return kv, width
}

func (k *checker) activation(key, name string) ir.Activate {
	switch name {
	case "silu", "swish":
		return ir.Activate{Function: ir.SiLU}
	case "gelu_new", "gelu_pytorch_tanh", "gelu_fast":
		return ir.Activate{Function: ir.GELU}
	case "gelu":
		return ir.Activate{Function: ir.ExactGELU}
	}
	k.failf("%s is %q, and only silu, swish, gelu, gelu_new, gelu_pytorch_tanh and gelu_fast are supported", key, name)
	return ir.Activate{}
}
