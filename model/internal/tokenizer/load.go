package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"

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
	LongestWord  int             `json:"max_input_chars_per_word"`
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
	Prefix           string      `json:"prefix"`
	Cleanup          *bool       `json:"cleanup"`
	CleanText        *bool       `json:"clean_text"`
	SplitChinese     *bool       `json:"handle_chinese_chars"`
	Lowercase        *bool       `json:"lowercase"`
	StripAccents     *bool       `json:"strip_accents"` // nil means Lowercase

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
func Load(path, configPath string) (*Tokenizer, error) { return LoadFor("", path, configPath) }

// LoadFor is Load for a model whose config.json has that model_type. The path may also be that of a BERT's vocab.txt.
func LoadFor(modelType, path, configPath string) (t *Tokenizer, err error) {
	var s spec
	c := &config{}
	if configPath != "" {
		if c, err = readConfig(configPath); err != nil {
			return nil, err
		}
	}
	c.settleClass(modelType)
	if filepath.Base(path) != "vocab.txt" {
		err = textfile.ReadJSON(path, &s)
	} else if c.Class = cmp.Or(c.Class, bertClass); c.Class == bertClass {
		s, err = readVocabulary(path)
	} else {
		err = fmt.Errorf("%s: tokenizer_class is %s, which needs a tokenizer.json: only %s's vocab.txt can be read", configPath, c.Class, bertClass)
	}
	if err != nil {
		return nil, err
	}
	c.apply(&s)
	if t, err = build(&s, c.named); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if c.Class == bertClass && s.Model.kind() == "WordPiece" {
		t.frame = c.bertFrame(t)
	}
	return t, nil
}

func build(s *spec, named []addedToken) (t *Tokenizer, err error) {
	t = &Tokenizer{}
	if t.model, t.ids, err = newModel(&s.Model); err != nil {
		return nil, err
	}
	if err = t.setStages(s); err != nil {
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

// setStages builds what comes before the model and after it.
func (t *Tokenizer) setStages(s *spec) (err error) {
	if t.normalize, err = newNormalizer(s.Normalizer); err != nil {
		return err
	}
	if t.preTokenize, err = newPreTokenizer(s.PreTokenizer); err != nil {
		return err
	}
	t.decoders, err = newDecoders(s.Decoder)
	return err
}

// kind is the model's type, which early files, GPT-2's and BERT's among them, leave out.
func (s *modelSpec) kind() string {
	switch {
	case s.Type == "" && s.Merges != nil:
		return "BPE"
	case s.Type == "" && s.LongestWord != 0:
		return "WordPiece"
	}
	return s.Type
}

func newModel(s *modelSpec) (model, map[string]int, error) {
	kind := s.kind()
	if kind == "" {
		return nil, nil, fmt.Errorf("key %q is missing, or is not a BPE or WordPiece model", "model")
	} else if kind != "BPE" && kind != "WordPiece" {
		return nil, nil, unsupported("model", kind)
	}
	vocab, ok := scanVocabulary(s.Vocab)
	if !ok || len(vocab) == 0 {
		return nil, nil, fmt.Errorf("key %q should map tokens to ids", "model.vocab")
	}
	if kind == "WordPiece" {
		m, err := newWordPiece(s, vocab)
		return m, vocab, err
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
