package server

import (
	"math"
	"slices"
	"strconv"

	"github.com/vkquant/vkquant/model"
)

const (
	// maxChoices bounds the replies of one request, over all its prompts.
	maxChoices = 128
	maxStops   = 64
	maxTop     = 20
)

// settings are what both kinds of completion take.
type settings struct {
	// request lacks its prompt and its limit.
	request             model.Request
	n                   int
	stream, streamUsage bool
	// top is how many of the likeliest tokens go with each log probability, or nil if none are wanted.
	top *int
}

func (s *Server) takeSettings(f *fields) settings {
	if s.model.IsEncoder() {
		f.fail("model", "invalid_value", "is a sentence encoder, which writes no text: use /v1/embeddings")
	}
	set := settings{n: or(number(f, "n", 1, maxChoices), 1), stream: f.flag("stream")}
	options := f.inner("stream_options", f.raw("stream_options"))
	set.streamUsage = options.flag("include_usage")
	_ = options.finish(unsupported{"include_obfuscation": {"false", "true"}}) // true is OpenAI's default; f keeps the error

	set.request = model.Request{Stop: takeStops(f), IgnoreEnd: f.flag("ignore_eos"), Sampling: model.Sampling{
		Temperature: number(f, "temperature", 0.0, 2), TopP: number(f, "top_p", 0.0, 1),
		PresencePenalty: or(number(f, "presence_penalty", -2.0, 2), 0), FrequencyPenalty: or(number(f, "frequency_penalty", -2.0, 2), 0),
		LogitBias: s.takeBias(f), MinP: number(f, "min_p", 0.0, 1), RepeatPenalty: number(f, "repetition_penalty", 1e-3, 1e3),
	}}
	if k := number(f, "top_k", -1, math.MaxInt32); k != nil {
		set.request.Sampling.TopK = new(max(*k, 0)) // vLLM's clients send -1 for all
	}
	if seed := number[int64](f, "seed", math.MinInt64, math.MaxInt64); seed != nil {
		set.request.Sampling.Seed = new(uint64(*seed))
	}
	return set
}

func takeStops(f *fields) (stops []string) {
	value := f.raw("stop")
	if value != nil && value[0] == '"' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	if f.decode("stop", value, &stops, "a string or a list of strings"); len(stops) > maxStops {
		f.fail("stop", "invalid_value", "must have at most %d strings", maxStops)
	}
	return slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
}

func (s *Server) takeBias(f *fields) map[int]float64 {
	var given map[string]float64
	f.take("logit_bias", &given, "an object of token ids and numbers")
	biases := map[int]float64{}
	for key, bias := range given {
		id, err := strconv.Atoi(key)
		if biases[id] = bias; err != nil || id < 0 || id >= s.info.Vocabulary || math.Abs(bias) > 100 {
			f.fail("logit_bias", "invalid_value", "must give ids from 0 to %d a bias from -100 to 100, not %q a bias of %v", s.info.Vocabulary-1, key, bias)
		}
	}
	return biases
}
