package tokenizer

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/textfile"
)

// config is what transformers 5 takes from tokenizer_config.json. It ignores add_bos_token and add_eos_token beside a
// tokenizer.json, whose post-processor decides, and clean_up_tokenization_spaces for any BPE model; so do we.
type config struct {
	Class          string             `json:"tokenizer_class"`
	AddPrefixSpace *bool              `json:"add_prefix_space"`
	Legacy         *bool              `json:"legacy"`
	Added          map[int]addedToken `json:"added_tokens_decoder"`

	named []addedToken // bos_token and its like, in the order in which transformers would give them new ids
}

func readConfig(path string) (*config, error) {
	var c config
	var keys map[string]json.RawMessage
	for _, into := range []any{&c, &keys} {
		if err := textfile.ReadJSON(path, into); err != nil {
			return nil, err
		}
	}
	order := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if strings.HasSuffix(key, "_token") {
			order = append(order, key)
		}
	}
	for _, key := range order {
		c.name(keys[key])
	}
	for _, key := range []string{"additional_special_tokens", "extra_special_tokens"} {
		var list []json.RawMessage
		var byName map[string]json.RawMessage
		if json.Unmarshal(keys[key], &byName) == nil {
			for _, name := range slices.Sorted(maps.Keys(byName)) {
				c.name(byName[name])
			}
		} else if json.Unmarshal(keys[key], &list) == nil {
			for _, value := range list {
				c.name(value)
			}
		}
	}
	return &c, nil
}

// name records a special token given as a string or an object. Other values, such as add_bos_token's, are not tokens.
func (c *config) name(value json.RawMessage) {
	var token addedToken
	if json.Unmarshal(value, &token.Content) == nil || json.Unmarshal(value, &token) == nil {
		token.Special = true
		c.named = append(c.named, token)
	}
}

// apply makes the changes that the named transformers class makes to a tokenizer.json, with one exception.
// transformers 5's GPT2Tokenizer drops every pre-tokenizer but ByteLevel, and with it SmolLM2's split at digits.
// We keep them, as the tokenizers library does, because the model was trained on those ids.
func (c *config) apply(s *spec) {
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		s.AddedTokens = append(s.AddedTokens, c.Added[id])
	}
	class := strings.TrimSuffix(c.Class, "Fast")
	if class == "Qwen2Tokenizer" { // it adds its special tokens again, without their flags
		for _, token := range c.named {
			s.AddedTokens = append(s.AddedTokens, addedToken{Content: token.Content, Special: true})
		}
	}
	switch byteLevel := findByteLevel(s.PreTokenizer); {
	case byteLevel != nil && (class == "GPT2Tokenizer" || class == "Qwen2Tokenizer"):
		byteLevel.AddPrefixSpace = new(c.AddPrefixSpace != nil && *c.AddPrefixSpace)
	case byteLevel == nil && class == "LlamaTokenizer":
		c.applyLlama(s)
	}
}

// applyLlama lets "legacy" and "add_prefix_space" decide where a SentencePiece vocabulary gets its leading space.
func (c *config) applyLlama(s *spec) {
	s.Model.ByteFallback, s.Model.Unknown = true, ""
	s.Normalizer = nil
	s.PreTokenizer = &component{Type: "Metaspace", Replacement: "▁", PrependScheme: "never", Split: new(false)}
	s.Decoder = &component{Type: "Sequence", Decoders: []*component{
		{Type: "Replace", Pattern: patternSpec{String: "▁"}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"},
	}}
	if orTrue(c.AddPrefixSpace) {
		s.PreTokenizer.PrependScheme = "first"
		if c.Legacy != nil && *c.Legacy {
			s.PreTokenizer.PrependScheme = "always"
		}
		s.Decoder.Decoders = append(s.Decoder.Decoders, &component{Type: "Strip", Content: " ", Start: 1})
	}
}

func findByteLevel(c *component) *component {
	if c == nil || c.Type == "ByteLevel" {
		return c
	}
	for _, child := range c.PreTokenizers {
		if found := findByteLevel(child); found != nil {
			return found
		}
	}
	return nil
}
