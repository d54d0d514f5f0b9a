package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/chat"
	"github.com/vkquant/vkquant/model/internal/sentence"
	"github.com/vkquant/vkquant/model/internal/tokenizer"
)

// Tokenizer turns text into a model's ids and back. It is safe for concurrent use.
type Tokenizer struct{ inner *tokenizer.Tokenizer }

// LoadTokenizer reads a model's tokenizer, and no weights. Of opts it uses Logger and Progress.
func LoadTokenizer(ctx context.Context, name string, opts Options) (*Tokenizer, error) {
	if strings.HasPrefix(name, randomPrefix) {
		return nil, noTokenizer(name)
	}
	if shards, _ := findShards(cmp.Or(name, Default), opts); shards != nil { // one rank's folder has a tokenizer too
		name = shards.folder()
	}
	repo, err := openRepo(ctx, cmp.Or(name, Default), opts)
	if err != nil {
		return nil, err
	}
	if file, err := repo.GGUF(ctx); err != nil {
		return nil, err
	} else if file != "" {
		return ggufTokenizer(ctx, repo, file)
	}
	path, err := fetchVocabulary(ctx, repo)
	if err != nil {
		return nil, err
	}
	config, err := repo.Optional(ctx, "tokenizer_config.json")
	if err != nil {
		return nil, err
	}
	modelType, err := fetchModelType(ctx, repo)
	if err != nil {
		return nil, err
	}
	inner, err := tokenizer.LoadFor(modelType, path, config)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{inner}, nil
}

// Tokenizer returns the model's tokenizer, or why it has none.
func (m *Model) Tokenizer() (*Tokenizer, error) {
	if m.text.err != nil {
		return nil, m.text.err
	}
	return &Tokenizer{m.text.tokenizer}, nil
}

// Encode returns the ids of text, with BOS if the tokenizer adds it, and no chat template.
func (t *Tokenizer) Encode(text string) []int { return t.inner.Encode(text, true) }

// Decode returns the text of ids, special tokens included.
func (t *Tokenizer) Decode(ids []int) string { return t.inner.Decode(ids, false) }

// Bytes returns what a token adds in the middle of a text, which may be only a part of a character.
func (t *Tokenizer) Bytes(id int) []byte { return t.inner.Bytes(id) }

// IsSpecial reports whether a token is a marker, such as the end of a turn. A reply's text leaves those out.
func (t *Tokenizer) IsSpecial(id int) bool { return t.inner.Special(id) != "" }

// text is what a model needs to read and write text. A fault in its files is kept for the calls that need them.
type text struct {
	tokenizer  *tokenizer.Tokenizer
	generation generation
	ends       []int
	err        error

	template    *chat.Template
	templateErr error
	noTemplate  sync.Once

	sentence    *sentence.Pipeline // of an encoder
	sentenceErr error
}

func noTokenizer(name string) error {
	return fmt.Errorf("%s has no tokenizer, so it cannot take text: it serves for benchmarks and logits", name)
}

// fetchText fails only if a download does.
func fetchText(ctx context.Context, c checkpoint, log *slog.Logger) (*text, error) {
	build, err := fetchTextFiles(ctx, c, log)
	if err != nil {
		return nil, err
	}
	return build(), nil
}

// fetchTextFiles leaves the slow part of fetchText to build, which neither downloads nor logs.
func fetchTextFiles(ctx context.Context, c checkpoint, log *slog.Logger) (build func() *text, _ error) {
	if c.repo == nil {
		return func() *text { return &text{err: noTokenizer(c.name)} }, nil
	}
	if c.gguf != nil {
		return c.gguf.text, nil
	}
	path, err := fetchVocabulary(ctx, c.repo)
	if errors.Is(err, fs.ErrNotExist) {
		return func() *text { return &text{err: err} }, nil
	}
	fetch := func(name string) (path string) {
		if err == nil {
			path, err = c.repo.Optional(ctx, name)
		}
		return path
	}
	config, generation, jinja := fetch("tokenizer_config.json"), fetch("generation_config.json"), fetch("chat_template.jinja")
	if err != nil {
		return nil, err
	}
	t := &text{}
	var generationErr error
	t.generation, generationErr = readGeneration(generation, log)
	if c.encoder {
		err = t.fetchSentence(ctx, c, log)
	}
	return func() *text {
		if t.template, t.templateErr = chat.Load(config, jinja); t.template != nil {
			t.templateErr = t.template.Check()
		}
		t.tokenizer, t.err = tokenizer.LoadFor(c.modelType, path, config)
		if t.err = cmp.Or(t.err, generationErr); t.err == nil {
			t.ends = slices.Concat(c.ends, t.generation.Ends, t.namedEnd(config))
		}
		return t
	}, err
}

// namedEnd returns the id of tokenizer_config.json's eos_token, which for some chat models is the only record of it.
func (t *text) namedEnd(path string) []int {
	var config struct {
		End any `json:"eos_token"`
	}
	if path == "" || textfile.ReadJSON(path, &config) != nil {
		return nil
	}
	if object, ok := config.End.(map[string]any); ok {
		config.End = object["content"]
	}
	if token, _ := config.End.(string); token != "" {
		if id, ok := t.tokenizer.ID(token); ok {
			return []int{id}
		}
	}
	return nil
}
