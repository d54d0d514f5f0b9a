package tokenizer

import (
	"cmp"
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
	Lowercase      *bool              `json:"do_lower_case"`
	SplitChinese   *bool              `json:"tokenize_chinese_chars"`
	StripAccents   *bool              `json:"strip_accents"`
	Added          map[int]addedToken `json:"added_tokens_decoder"`

	named []addedToken      // bos_token and its like, in the order in which transformers would give them new ids
	roles map[string]string // their text, by key
}

const bertClass = "BertTokenizer"

func readConfig(path string) (*config, error) {
	c := config{roles: map[string]string{}}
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
		c.roles[key] = c.name(keys[key])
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
func (c *config) name(value json.RawMessage) string {
	var token addedToken
	if json.Unmarshal(value, &token.Content) == nil || json.Unmarshal(value, &token) == nil {
		token.Special = true
		c.named = append(c.named, token)
	}
	return token.Content
}

// settleClass chooses as AutoTokenizer does. Mistral's and Phi-3's files name Llama's class, but are taken as they are.
func (c *config) settleClass(modelType string) {
	switch c.Class = strings.TrimSuffix(c.Class, "Fast"); modelType {
	case "mistral", "ministral", "phi3":
		c.Class = "TokenizersBackend"
	case "qwen2":
		c.Class = "Qwen2Tokenizer"
	case "bert":
		c.Class = cmp.Or(c.Class, bertClass)
	}
}

// apply makes the changes that the named transformers class makes to a tokenizer.json, with one exception.
// transformers 5's GPT2Tokenizer drops every pre-tokenizer but ByteLevel, and with it SmolLM2's split at digits.
// We keep them, as the tokenizers library does, because the model was trained on those ids.
func (c *config) apply(s *spec) {
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		s.AddedTokens = append(s.AddedTokens, c.Added[id])
	}
	class := c.Class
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
	case class == bertClass && s.Model.kind() == "WordPiece":
		c.applyBERT(s)
	}
}

// applyBERT keeps only the vocabulary: the config decides the rest.
func (c *config) applyBERT(s *spec) {
	s.Model = modelSpec{Type: "WordPiece", Vocab: s.Model.Vocab, Unknown: c.bertToken("unk"), Prefix: "##"}
	s.Normalizer = &component{Type: "BertNormalizer", Lowercase: c.Lowercase, SplitChinese: c.SplitChinese, StripAccents: c.StripAccents}
	s.PreTokenizer, s.PostProcessor, s.Decoder = &component{Type: "BertPreTokenizer"}, nil, &component{Type: "WordPiece", Prefix: "##"}
	for _, role := range []string{"unk", "sep", "pad", "cls", "mask"} {
		c.named = append(c.named, addedToken{Content: c.bertToken(role), Special: true})
	}
}

func (c *config) bertToken(role string) string {
	return cmp.Or(c.roles[role+"_token"], "["+strings.ToUpper(role)+"]")
}

func (c *config) bertFrame(t *Tokenizer) frame {
	return frame{[]int{t.added[c.bertToken("cls")].id}, []int{t.added[c.bertToken("sep")].id}}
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
