package gguf

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/model/internal/tokenizer"
)

const vocabularyPrefix = "tokenizer.ggml."

// Text is a file's tokenizer, and what it says of special tokens.
type Text struct {
	Tokenizer *tokenizer.Tokenizer
	// Ends has the ids that end a reply.
	Ends []int
	// Named has bos_token and its like, for a chat template.
	Named map[string]string
}

// ReadText builds the tokenizer that the metadata describes. It gives llama.cpp's ids.
func ReadText(m gguf.Metadata) (Text, error) {
	r := &vocabulary{keys: newKeys(m, vocabularyPrefix), ids: map[string]int{}}
	r.architecture, _ = m["general.architecture"].(string)
	model := get(r.keys, "model", "none")
	if r.err == nil && (model == "none" || model == "no_vocab") {
		return Text{}, fmt.Errorf("there is no tokenizer (%smodel), so the model cannot take text", vocabularyPrefix)
	}
	r.readTokens()
	switch model {
	case "gpt2":
		r.byteLevel()
	case "llama":
		r.sentencePiece()
	case "bert":
		r.wordPiece()
	default:
		r.failf("%smodel is %q, and only gpt2, llama and bert are supported", vocabularyPrefix, model)
	}
	if r.err != nil {
		return Text{}, r.err
	}
	r.NFC = get(r.keys, "normalizer.nfc", false)
	for _, key := range []string{"remove_extra_whitespaces", "add_padding_token", "add_unknown_token", "add_mask_token"} {
		only(r.keys, key, false)
	}
	r.ignore("pre", "scores", "merges", "token_type_count", "clean_spaces", "add_sep_token", "normalizer.lowercase", "normalizer.strip_accents")
	for key := range m {
		if strings.HasSuffix(key, "_token_id") { // the rest only name tokens
			r.ignore(strings.TrimPrefix(key, vocabularyPrefix))
		}
	}
	t := Text{Ends: r.ends(), Named: r.named()}
	err := r.finish()
	if err == nil {
		t.Tokenizer, err = tokenizer.FromList(r.List)
	}
	return t, err
}

// vocabulary fills in a list from the keys.
type vocabulary struct {
	*keys
	tokenizer.List
	architecture string
	// ids has the special ids that hold where their keys are left out.
	ids map[string]int
}

func (r *vocabulary) readTokens() {
	texts := need[[]string](r.keys, "tokens")
	types := get(r.keys, "token_type", slices.Repeat([]int64{1}, len(texts)))
	if len(texts) == 0 || len(types) != len(texts) {
		r.failf("%[1]stokens has %[2]d entries and %[1]stoken_type %[3]d, where both need one for each token", vocabularyPrefix, len(texts), len(types))
		return
	}
	kinds := [...]tokenizer.Kind{1: tokenizer.Normal, tokenizer.Control, tokenizer.Control, tokenizer.Whole, tokenizer.Unused, tokenizer.Byte}
	r.Tokens = make([]tokenizer.Token, len(texts))
	for id, text := range texts {
		if types[id] < 0 || types[id] >= int64(len(kinds)) {
			r.failf("%stoken_type gives token %d the unknown type %d", vocabularyPrefix, id, types[id])
			return
		}
		if r.Tokens[id] = (tokenizer.Token{Text: text, Kind: kinds[types[id]]}); endsTurn(text) {
			r.Tokens[id].Kind = tokenizer.Control // some converters leave these as ordinary ones
		}
	}
}

// endsTurn knows the tokens at which chat models stop. A file has room to name only three, and often names one.
func endsTurn(token string) bool {
	switch token {
	case "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<|EOT|>":
		return true
	}
	return false
}

// id returns a special token, such as bos, as a list of one or none.
func (r *vocabulary) id(name string) []int {
	key := name + "_token_id"
	if !r.has(key) {
		if id, ok := r.ids[name]; ok && id < len(r.Tokens) {
			return []int{id}
		}
		return nil
	}
	id := get(r.keys, key, int64(0))
	if id == -1 || id == 1<<32-1 { // how some writers say none
		return nil
	}
	if id < 0 || id >= int64(len(r.Tokens)) {
		r.failf("%s is %d, but there are %d tokens", vocabularyPrefix+key, id, len(r.Tokens))
		return nil
	}
	return []int{int(id)}
}

// added returns a special token, if the file says to add it to a text.
func (r *vocabulary) added(name string, absent bool) []int {
	if !get(r.keys, "add_"+name+"_token", absent) {
		return nil
	}
	ids := r.id(name)
	if ids == nil {
		r.failf("%s%s_token_id is missing, though that token is to be added to each text", vocabularyPrefix, name)
	}
	return ids
}

func (r *vocabulary) ends() []int {
	ends := slices.Concat(r.id("eos"), r.id("eot"), r.id("eom"))
	listed := get(r.keys, "eos_token_ids", []int64(nil))
	for id, t := range r.Tokens {
		if (endsTurn(t.Text) || slices.Contains(listed, int64(id))) && !slices.Contains(ends, id) {
			ends = append(ends, id)
		}
	}
	return ends
}

func (r *vocabulary) named() map[string]string {
	named := map[string]string{}
	for _, n := range [][2]string{{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}} {
		for _, id := range r.id(n[1]) {
			named[n[0]+"_token"] = r.Tokens[id].Text
		}
	}
	return named
}

func (r *vocabulary) byteLevel() {
	// Files from before the key existed can be read only if the architecture has always had one pattern.
	name := cmp.Or(get(r.keys, "pre", ""), map[string]string{"gpt2": "gpt-2", "qwen2": "qwen2"}[r.architecture])
	p := preTokenizer(name)
	if name == "" {
		r.failf("%spre is missing, so there is no telling how text is cut into words: convert the model again", vocabularyPrefix)
	} else if p.patterns == nil {
		r.failf("%spre is %q, which is not a known way to cut text into words", vocabularyPrefix, name)
	}
	r.Model, r.Merges, r.Patterns, r.WholeWords = tokenizer.ByteLevel, get(r.keys, "merges", []string(nil)), p.patterns, p.wholeWords
	// A writer leaves out an empty list, which is right only if every token is one byte.
	joined := func(t tokenizer.Token) bool { return t.Kind == tokenizer.Normal && utf8.RuneCountInString(t.Text) > 1 }
	if !r.has("merges") && slices.ContainsFunc(r.Tokens, joined) {
		r.failf("%smerges is missing", vocabularyPrefix)
	}
	only(r.keys, "add_space_prefix", false)
	only(r.keys, "metaspace.prepend_scheme", "never")
	r.Before, r.After = r.added("bos", p.addsBOS), r.added("eos", false)
}

func (r *vocabulary) sentencePiece() {
	r.Model, r.ids = tokenizer.SentencePiece, map[string]int{"unknown": 0, "bos": 1, "eos": 2}
	scores := need[[]float64](r.keys, "scores")
	if len(scores) != len(r.Tokens) {
		r.failf("%sscores has %d entries, but there are %d tokens", vocabularyPrefix, len(scores), len(r.Tokens))
		return
	}
	for id := range r.Tokens {
		t := &r.Tokens[id]
		// No key records that most of Phi-3's special tokens take the spaces after them.
		t.Score, t.TakesSpaces = scores[id], r.architecture == "phi3" && t.Text != "<unk>" && t.Text != "<s>" && t.Text != "<|endoftext|>"
	}
	r.SpacePrefix = get(r.keys, "add_space_prefix", r.architecture != "gemma3")
	r.ignore("metaspace.prepend_scheme") // llama.cpp's SentencePiece goes by the key above
	r.Unknown, r.Before, r.After = r.id("unknown"), r.added("bos", true), r.added("eos", false)
}

func (r *vocabulary) wordPiece() {
	r.Model = tokenizer.WordPiece
	roles := map[string]string{"[UNK]": "unknown", "[CLS]": "bos", "[SEP]": "seperator"} //nolint:misspell // as the key spells it
	// The file marks the pieces that start a word, where BERT marks those that go on.
	for id := range r.Tokens {
		if t := &r.Tokens[id]; roles[t.Text] != "" {
			r.ids[roles[t.Text]] = id
		} else if t.Kind != tokenizer.Control {
			text, starts := strings.CutPrefix(t.Text, "▁")
			if t.Text = text; !starts {
				t.Text = "##" + text
			}
		}
	}
	r.Lowercase = get(r.keys, "normalizer.lowercase", true)
	r.StripAccents = get(r.keys, "normalizer.strip_accents", r.Lowercase)
	if r.has("cls_token_id") && !r.has("bos_token_id") {
		for _, id := range r.id("cls") {
			r.ids["bos"] = id
		}
	}
	r.ignore("add_bos_token", "add_eos_token", "add_space_prefix")
	r.Unknown, r.Before, r.After = r.id("unknown"), r.id("bos"), r.id(roles["[SEP]"])
}
