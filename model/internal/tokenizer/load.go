package tokenizer

import (
	"encoding/json"
	"fmt"

	"github.com/vkquant/vkquant/internal/textfile"
)

// maxIDGap bounds the unused ids of a vocabulary, so that a damaged id cannot size the table of tokens.
const maxIDGap = 1 << 20

// spec is tokenizer.json. An importer of another format need only fill one in. Truncation and padding are left out,
// since transformers applies them only on request.
type spec struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	Model         modelSpec    `json:"model"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
}

type modelSpec struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"` // its shape depends on Type
	Merges       json.RawMessage `json:"merges"`
	Dropout      float64         `json:"dropout"`
	Unknown      string          `json:"unk_token"`
	FuseUnknown  bool            `json:"fuse_unk"`
	Prefix       string          `json:"continuing_subword_prefix"`
	Suffix       string          `json:"end_of_word_suffix"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
}

// component holds the settings of any normalizer, pre-tokenizer, post-processor or decoder. Nil means true for a *bool.
type component struct {
	Type string `json:"type"`

	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`
	Decoders      []*component `json:"decoders"`

	Pattern          patternSpec `json:"pattern"`
	Content          string      `json:"content"`
	Prepend          string      `json:"prepend"`
	StripLeft        bool        `json:"strip_left"`
	StripRight       bool        `json:"strip_right"`
	Behavior         string      `json:"behavior"`
	Invert           bool        `json:"invert"`
	Delimiter        string      `json:"delimiter"`
	IndividualDigits bool        `json:"individual_digits"`
	AddPrefixSpace   *bool       `json:"add_prefix_space"`
	UseRegex         *bool       `json:"use_regex"`
	Replacement      string      `json:"replacement"`
	PrependScheme    string      `json:"prepend_scheme"`
	Split            *bool       `json:"split"`
	Start            int         `json:"start"`
	Stop             int         `json:"stop"`
	Suffix           string      `json:"suffix"`

	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int }                          `json:"special_tokens"`
	CLS           [2]any                                                  `json:"cls"` // token and id
	SEP           [2]any                                                  `json:"sep"`
}

func orTrue(b *bool) bool { return b == nil || *b }

func unsupported(key, kind string) error {
	return fmt.Errorf("the %s type %q is not supported", key, kind)
}

// Load reads a tokenizer.json and, unless configPath is "", the tokenizer_config.json beside it.
func Load(path, configPath string) (*Tokenizer, error) {
	var s spec
	if err := textfile.ReadJSON(path, &s); err != nil {
		return nil, err
	}
	var named []addedToken
	if configPath != "" {
		c, err := readConfig(configPath)
		if err != nil {
			return nil, err
		}
		c.apply(&s)
		named = c.named
	}
	t, err := build(&s, named)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func build(s *spec, named []addedToken) (t *Tokenizer, err error) {
	t = &Tokenizer{}
	if t.model, t.ids, err = newModel(&s.Model); err != nil {
		return nil, err
	}
	if t.normalize, err = newNormalizer(s.Normalizer); err != nil {
		return nil, err
	}
	if t.preTokenize, err = newPreTokenizer(s.PreTokenizer); err != nil {
		return nil, err
	}
	if t.decoders, err = newDecoders(s.Decoder); err != nil {
		return nil, err
	}
	if t.tokens, err = invert(t.ids); err != nil {
		return nil, err
	}
	t.addTokens(s.AddedTokens, named)
	if err := t.frame.add(s.PostProcessor, t.Size()); err != nil {
		return nil, err
	}
	return t, nil
}

func newModel(s *modelSpec) (model, map[string]int, error) {
	// Early files, GPT-2's among them, name no type.
	if s.Type != "BPE" && (s.Type != "" || s.Merges == nil) {
		if s.Type == "" {
			return nil, nil, fmt.Errorf("key %q is missing, or is not a BPE model", "model")
		}
		return nil, nil, unsupported("model", s.Type)
	}
	var vocab map[string]int
	if json.Unmarshal(s.Vocab, &vocab) != nil || len(vocab) == 0 {
		return nil, nil, fmt.Errorf("key %q should map tokens to ids", "model.vocab")
	}
	m, err := newBPE(s, vocab)
	return m, vocab, err
}

func invert(ids map[string]int) ([]string, error) {
	size := 0
	for token, id := range ids {
		if id < 0 || id >= len(ids)+maxIDGap {
			return nil, fmt.Errorf("token %q has the impossible id %d in a vocabulary of %d", token, id, len(ids))
		}
		size = max(size, id+1)
	}
	tokens := make([]string, size)
	for token, id := range ids {
		tokens[id] = max(tokens[id], token) // if two share an id, the same one wins on every run
	}
	return tokens, nil
}
