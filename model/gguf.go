package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	container "github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/model/internal/chat"
	"github.com/vkquant/vkquant/model/internal/gguf"
	"github.com/vkquant/vkquant/model/internal/hub"
	"github.com/vkquant/vkquant/model/internal/sentence"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// ggufFile is a GGUF file on this machine, or the first part of one. It holds nothing open.
type ggufFile struct {
	path     string
	metadata container.Metadata
	sentence *sentence.Pipeline
}

// openGGUF fetches a file of repo, and returns it with the config that it implies.
func openGGUF(ctx context.Context, repo *hub.Repo, name string) (*ggufFile, config, error) {
	if !repo.Has(name) {
		h, where, err := repo.Header(ctx, name)
		if err != nil {
			return nil, config{}, err
		}
		if err := gguf.Check(h); err != nil {
			return nil, config{}, fmt.Errorf("%s: %w", where, err)
		}
	}
	path, err := repo.Parts(ctx, name)
	if err != nil {
		return nil, config{}, err
	}
	set, err := gguf.Open(path)
	if err != nil {
		return nil, config{}, err
	}
	defer set.Close()
	c, err := ggufConfig(path, set.Config)
	return &ggufFile{path, set.Metadata(), set.Sentence}, c, err
}

func ggufConfig(path string, from gguf.Config) (config, error) {
	data, err := json.Marshal(from.Keys)
	if err != nil {
		return config{}, fmt.Errorf("%s: %w", path, err)
	}
	c, err := decodeConfig("", func(into any) error { return json.Unmarshal(data, into) })
	if err != nil {
		return config{}, errors.New(path + ": " + from.Reword(strings.TrimPrefix(err.Error(), ": ")))
	}
	c.layers.Key, c.positions.Key = from.Reword(c.layers.Key), from.Reword(c.positions.Key)
	for pair, divisor := range from.Divisors {
		c.rope.frequencies[pair] /= divisor
	}
	return c, nil
}

func (f *ggufFile) openWeights() (weights.Set, error) {
	set, err := gguf.Open(f.path)
	if err != nil {
		return nil, err
	}
	return set, nil
}

func ggufTokenizer(ctx context.Context, repo *hub.Repo, name string) (*Tokenizer, error) {
	h, where, err := repo.Header(ctx, name)
	if err != nil {
		return nil, err
	}
	t, err := gguf.ReadText(h.Metadata)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	return &Tokenizer{t.Tokenizer}, nil
}

func (f *ggufFile) text() *text {
	read, err := gguf.ReadText(f.metadata)
	t := &text{tokenizer: read.Tokenizer, ends: read.Ends, sentence: f.sentence}
	if err == nil {
		t.generation, err = f.generation()
	}
	if err != nil {
		return &text{err: fmt.Errorf("%s: %w", f.path, err)}
	}
	if source, err := container.Get(f.metadata, "tokenizer.chat_template", ""); err != nil {
		t.templateErr = fmt.Errorf("%s: %w", f.path, err)
	} else if source != "" {
		if t.template, t.templateErr = chat.Parse(f.path, source, read.Named); t.template != nil {
			t.templateErr = t.template.Check()
		}
	}
	return t
}

// generation reads what a converter copied from generation_config.json. It leaves out do_sample, so the settings
// that only sampling uses stand for it.
func (f *ggufFile) generation() (generation, error) {
	const prefix = "general.sampling."
	g := newGeneration()
	var fault error
	read := func(key string, absent float64) float64 {
		value, err := container.Get(f.metadata, prefix+key, absent)
		fault, g.Sample = cmp.Or(fault, err), g.Sample || f.metadata[prefix+key] != nil && key != "penalty_repeat"
		return value
	}
	temperature, topK, topP := read("temp", g.Temperature), read("top_k", float64(g.TopK)), read("top_p", g.TopP)
	minP, penalty := read("min_p", g.MinP), read("penalty_repeat", g.RepeatPenalty)
	g.Temperature, g.TopK, g.TopP, g.MinP, g.RepeatPenalty = temperature, int(min(max(topK, 0), 1<<30)), topP, minP, penalty
	if err := g.settings(Sampling{Temperature: &g.Temperature}).Check(); err != nil {
		fault = cmp.Or(fault, fmt.Errorf("general.sampling: %w", err))
	}
	return g, fault
}
