package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/sample"
)

// Sampling says how tokens are chosen. A nil field takes its value from the model's generation_config.json.
// Set one with new, as in Sampling{Temperature: new(0.7)}.
type Sampling struct {
	// Temperature 0 takes the likeliest token. That is the default, unless the model's do_sample is true
	// or one of TopK, TopP and MinP is set.
	Temperature *float64
	// TopK keeps that many of the likeliest tokens, or all if it is 0.
	TopK *int
	// TopP keeps the fewest tokens whose probabilities reach it.
	TopP *float64
	// MinP drops the tokens whose probability is below that share of the greatest.
	MinP *float64
	// RepeatPenalty above 1 discourages every token of the prompt and the reply so far.
	RepeatPenalty *float64
	// PresencePenalty is taken from the logit of each token that the reply has so far, and FrequencyPenalty once for each
	// time that it has it. Both are from -2 to 2, as in OpenAI's API.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias adds from -100 to 100 to the logits of some ids.
	LogitBias map[int]float64
	// Seed makes a reply repeatable wherever the logits are the same. A GPU's vary a little with the batch and with what
	// was cached, and the CPU's do not. The default is random.
	Seed *uint64
}

func (s Sampling) seed() uint64 { return *cmp.Or(s.Seed, new(rand.Uint64())) }

// generation is generation_config.json.
type generation struct {
	Sample        bool              `json:"do_sample"`
	Temperature   float64           `json:"temperature"`
	TopK          int               `json:"top_k"`
	TopP          float64           `json:"top_p"`
	MinP          float64           `json:"min_p"`
	RepeatPenalty float64           `json:"repetition_penalty"`
	MaxTokens     int               `json:"max_new_tokens"`
	Stops         oneOrMany[string] `json:"stop_strings"`
	Ends          oneOrMany[int]    `json:"eos_token_id"`
}

// newGeneration returns what transformers assumes for a key that is left out.
func newGeneration() generation {
	return generation{Temperature: 1, TopK: 50, TopP: 1, RepeatPenalty: 1}
}

func readGeneration(path string, log *slog.Logger) (generation, error) {
	g := newGeneration()
	if path == "" {
		return g, nil
	}
	var keys map[string]any
	if err := cmp.Or(textfile.ReadJSON(path, &keys), textfile.ReadJSON(path, &g)); err != nil {
		return g, err
	}
	if err := g.settings(Sampling{Temperature: &g.Temperature}).Check(); err != nil {
		return g, fmt.Errorf("%s: %w", path, err)
	}
	if g.MaxTokens < 0 || slices.Contains(g.Stops, "") {
		return g, fmt.Errorf("%s: max_new_tokens must not be negative, nor any of stop_strings empty", path)
	}
	// These change transformers' choice of tokens, unless they have the values here.
	unsupported := map[string]any{
		"num_beams": 1.0, "typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0, "penalty_alpha": 0.0, "top_h": nil,
		"no_repeat_ngram_size": 0.0, "min_length": 0.0, "min_new_tokens": 0.0, "bad_words_ids": nil, "sequence_bias": nil,
		"suppress_tokens": nil, "begin_suppress_tokens": nil, "forced_bos_token_id": nil, "forced_eos_token_id": nil,
	}
	for _, key := range slices.Sorted(maps.Keys(unsupported)) {
		if keys[key] != nil && keys[key] != unsupported[key] {
			log.Warn(fmt.Sprintf("%s: %s is not supported, and is ignored", path, key))
		}
	}
	return g, nil
}

// settings lays a request's choices over the model's.
func (g generation) settings(s Sampling) sample.Settings {
	if !g.Sample && s.TopK == nil && s.TopP == nil && s.MinP == nil {
		g.Temperature = 0
	}
	return sample.Settings{
		Bias: maps.Clone(s.LogitBias), Presence: s.PresencePenalty, Frequency: s.FrequencyPenalty,
		Temperature: *cmp.Or(s.Temperature, &g.Temperature), RepeatPenalty: *cmp.Or(s.RepeatPenalty, &g.RepeatPenalty),
		TopK: *cmp.Or(s.TopK, &g.TopK), TopP: *cmp.Or(s.TopP, &g.TopP), MinP: *cmp.Or(s.MinP, &g.MinP),
	}
}

// oneOrMany is a JSON list, or a single value that stands for a list of one. A null is no value.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	var values []*T
	*l = nil
	err := json.Unmarshal(data, &values)
	for _, value := range values {
		if value != nil {
			*l = append(*l, *value)
		}
	}
	return err
}
