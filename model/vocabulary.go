package model

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/hub"
	"github.com/vkquant/vkquant/model/internal/sentence"
)

// fetchVocabulary returns the path of a model's tokenizer.json, or else of a BERT's vocab.txt.
// The error matches fs.ErrNotExist if there is neither.
func fetchVocabulary(ctx context.Context, repo *hub.Repo) (string, error) {
	path, absent := repo.File(ctx, "tokenizer.json")
	if !errors.Is(absent, fs.ErrNotExist) {
		return path, absent
	}
	// added_tokens.json comes first, because a vocab.txt is not the whole vocabulary beside it.
	for _, name := range []string{"tokenizer.model", "merges.txt", "added_tokens.json", "vocab.txt"} {
		switch path, err := repo.File(ctx, name); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil || name == "vocab.txt":
			return path, err
		default:
			return "", fmt.Errorf("%w, and its %s cannot be read: in a copy of the model, let transformers write one with "+
				"AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)", absent, name)
		}
	}
	return "", absent
}

// fetchModelType returns config.json's model_type, by which transformers chooses a tokenizer's class, or "" if there is none.
func fetchModelType(ctx context.Context, repo *hub.Repo) (string, error) {
	var config struct {
		Type string `json:"model_type"`
	}
	path, err := repo.Optional(ctx, "config.json")
	if path != "" {
		err = textfile.ReadJSON(path, &config)
	}
	return config.Type, err
}

// fetchSentence gives t an encoder's pipeline, or the fault in its files. It fails only if a download does.
func (t *text) fetchSentence(ctx context.Context, c checkpoint, log *slog.Logger) (err error) {
	p, fault := sentence.Read(func(name string) (path string, _ error) {
		path, err = c.repo.Optional(ctx, name)
		return path, err
	})
	if t.sentence, t.sentenceErr = &p, fault; fault == nil && p.Guessed {
		log.Info(c.name + " has no modules.json, so a text's vector is the mean of its tokens', not normalized")
	}
	return err
}
