// Package sentence reads what sentence-transformers does round an encoder, and makes one vector of its tokens' vectors.
package sentence

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/textfile"
)

// Pipeline is the steps before and after the encoder.
type Pipeline struct {
	// Prompt goes before each text, and Lowercase applies to both.
	Prompt    string
	Lowercase bool
	// MaxTokens counts the special ones too. A longer text loses its end, or with KeepEnd its start.
	MaxTokens int
	KeepEnd   bool
	// First takes the first token's vector, and not the mean of all.
	First     bool
	Normalize bool
	// Width, if not 0, is how many leading values of the result are kept.
	Width int
	// Guessed says that the model has no modules.json.
	Guessed bool
}

// reader keeps the first fault.
type reader struct {
	optional func(name string) (string, error)
	path     string // of the file last read
	err      error
}

func (r *reader) read(name string, into any) (found bool) {
	if r.err != nil {
		return false
	}
	file, err := r.optional(name)
	if r.err = err; file != "" {
		r.path, r.err = file, textfile.ReadJSON(file, into)
	}
	return file != "" && r.err == nil
}

func (r *reader) failf(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s: %s", r.path, fmt.Sprintf(format, args...)))
}

// Read takes a model's files from optional, which gives the path of each, or "" if there is none.
func Read(optional func(name string) (string, error)) (p Pipeline, err error) {
	r := &reader{optional: optional}
	var tokenizer struct {
		MaxTokens float64 `json:"model_max_length"` // 1e30 stands for none
		Side      string  `json:"truncation_side"`
	}
	r.read("tokenizer_config.json", &tokenizer)
	p.MaxTokens, p.KeepEnd = int(min(cmp.Or(tokenizer.MaxTokens, math.MaxInt32), math.MaxInt32)), tokenizer.Side == "left"
	var modules []struct{ Path, Type string }
	if p.Guessed = !r.read("modules.json", &modules); p.Guessed {
		return p, r.err
	}
	for i, m := range modules {
		class := m.Type[strings.LastIndex(m.Type, ".")+1:]
		if want := []string{"Transformer", "Pooling", "Normalize"}[min(i, 2)]; class != want || !strings.HasPrefix(m.Type, "sentence_transformers.") {
			r.failf("module %d is %s, and only Transformer, then Pooling, then optionally Normalize are supported", i, m.Type)
		}
	}
	if len(modules) < 2 {
		r.failf("there is no Pooling module, so the model makes no single vector of a text")
		return p, r.err
	}
	if modules[0].Path != "" {
		r.failf("the Transformer is in %q, and only one beside modules.json is supported", modules[0].Path)
	}
	p.Normalize = len(modules) > 2
	p.readTransformer(r)
	p.readPrompt(r)
	p.readPooling(r, path.Join(modules[1].Path, "config.json"))
	return p, r.err
}

func (p *Pipeline) readTransformer(r *reader) {
	var c struct {
		MaxTokens *int   `json:"max_seq_length"`
		Lowercase bool   `json:"do_lower_case"`
		Task      string `json:"transformer_task"`
	}
	r.read("sentence_bert_config.json", &c)
	if c.Task != "" && c.Task != "feature-extraction" {
		r.failf("transformer_task is %q, and only feature-extraction is supported", c.Task)
	}
	if c.MaxTokens != nil && *c.MaxTokens < 1 {
		r.failf("max_seq_length must be positive, not %d", *c.MaxTokens)
	}
	p.MaxTokens, p.Lowercase = *cmp.Or(c.MaxTokens, &p.MaxTokens), c.Lowercase
}

func (p *Pipeline) readPrompt(r *reader) {
	var c struct {
		Prompts map[string]string `json:"prompts"`
		Default string            `json:"default_prompt_name"`
		Width   int               `json:"truncate_dim"`
	}
	r.read("config_sentence_transformers.json", &c)
	var ok bool
	if p.Prompt, ok = c.Prompts[c.Default]; !ok && c.Default != "" {
		r.failf("default_prompt_name is %q, which is not in prompts", c.Default)
	}
	if p.Width = c.Width; c.Width < 0 {
		r.failf("truncate_dim must be positive, not %d", c.Width)
	}
}

func (p *Pipeline) readPooling(r *reader, name string) {
	var keys map[string]any
	if !r.read(name, &keys) {
		r.err = cmp.Or(r.err, fmt.Errorf("modules.json has a Pooling module, but there is no %s", name))
		return
	}
	var modes []string
	switch mode := keys["pooling_mode"].(type) {
	case nil: // earlier versions have a flag for each
		for key, on := range keys {
			if flag, ok := strings.CutPrefix(key, "pooling_mode_"); ok && on == true {
				modes = append(modes, cmp.Or(map[string]string{"cls_token": "cls", "mean_tokens": "mean"}[flag], key))
			}
		}
		slices.Sort(modes)
	case []any:
		for _, each := range mode {
			modes = append(modes, fmt.Sprint(each))
		}
	default:
		modes = []string{fmt.Sprint(mode)}
	}
	mode := cmp.Or(strings.Join(modes, " and "), "mean")
	if p.First = mode == "cls"; !p.First && mode != "mean" {
		r.failf("pooling_mode is %s, and only mean or cls is supported", mode)
	}
	if p.Prompt != "" && keys["include_prompt"] == false {
		r.failf("include_prompt is false, and leaving a default prompt out of the pooling is not supported")
	}
}

// Pool makes the text's vector from a row of that width for each token.
func (p Pipeline) Pool(states []float32, width int) []float32 {
	if p.First {
		states = states[:width]
	}
	sums, squares := make([]float64, width), 0.0
	for i, v := range states {
		sums[i%width] += float64(v)
	}
	for _, sum := range sums {
		squares += sum * sum
	}
	divisor := float64(len(states) / width)
	if p.Normalize {
		divisor = max(math.Sqrt(squares), 1e-12)
	}
	vector := make([]float32, min(cmp.Or(p.Width, width), width))
	for i := range vector {
		vector[i] = float32(sums[i] / divisor)
	}
	return vector
}
