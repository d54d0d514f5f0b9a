package quant_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

var (
	floatTypes = []tensor.DType{tensor.F32, tensor.BF16, tensor.F16}
	bf16       = tensor.Format{Code: tensor.BF16}
)

func parse(t *testing.T, text string) quant.Scheme {
	t.Helper()
	return oracle.Must(quant.ParseScheme(text))(t)
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// someScheme returns the words of a valid scheme.
func someScheme(rng *rand.Rand) []string {
	anyType := func() tensor.DType { return tensor.Int1 + tensor.DType(rng.IntN(int(tensor.F32))) }
	code := anyType()
	words := []string{code.String(), pick(rng, "", "embed="+anyType().String()), pick(rng, "", "kv=f32", "kv=f16", "kv=e4m3")}
	act := pick(rng, "", "act=auto", "act=none")
	if !code.IsFloat() {
		words = append(words,
			pick(rng, "", "tensor", "row", "group=1", "group=7", "group=32", "block=3", "block=128"),
			pick(rng, "", "scale=f32", "scale=f16", "scale=bf16"))
		if rng.IntN(2) == 0 {
			act, words = pick(rng, "act=int8", "act=e4m3", "act=e5m2"), append(words, pick(rng, "", "act-group=64"))
		}
	}
	if code.IsInt() {
		words = append(words, pick(rng, "", "sym", "asym"))
	}
	return slices.DeleteFunc(append(words, act), func(word string) bool { return word == "" })
}

func TestDefaults(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "bf16,act=none,embed=bf16,kv=f16",
		"f32":                  "f32,act=none,embed=f32,kv=f32",
		"f16,embed=int4":       "f16,act=none,embed=int4,kv=f16",
		"fp8":                  "e4m3,row,scale=f32,act=none,embed=int8,kv=f16",
		"e4m3,row,act=e4m3":    "e4m3,row,scale=f32,act=e4m3,embed=int8,kv=f16",
		"int8":                 "int8,row,sym,scale=bf16,act=int8,act-group=32,embed=int8,kv=f16",
		"int8,act=int8,kv=fp8": "int8,row,sym,scale=bf16,act=int8,embed=int8,kv=e4m3",
		"int4":                 "int4,group=32,asym,scale=bf16,act=int8,act-group=32,embed=int8,kv=f16",
		"int1,act=none":        "int1,group=32,asym,scale=bf16,act=none,embed=int8,kv=f16",
	} {
		if got := parse(t, text).Resolve(bf16, 32).String(); got != want {
			t.Errorf("%q resolves to %s, want %s", text, got, want)
		}
	}
}

func TestEmbeddingFormats(t *testing.T) {
	for text, want := range map[string]string{
		"int4,group=128":            "int8,row,sym,scale=bf16",
		"int4,group=128,embed=int4": "int4,group=128,asym,scale=bf16",
		"int4,group=128,embed=int6": "int6,group=32,asym,scale=bf16",
		"int8,group=64":             "int8,group=64,sym,scale=bf16",
		"fp8,embed=f16":             "f16",
	} {
		if got := parse(t, text).EmbeddingFormat(bf16).String(); got != want {
			t.Errorf("%q stores its embedding as %s, want %s", text, got, want)
		}
	}
}

func TestActivationFormats(t *testing.T) {
	for text, want := range map[string][2]string{ // for the layers, then for a tied head
		"int4":                                  {"none", "none"},
		"int4,act=int8":                         {"int8,row,asym,scale=f32", "int8,row,asym,scale=f32"},
		"int4,act=int8,act-group=64,embed=bf16": {"int8,group=64,sym,scale=f32", "none"},
		"fp8,act=e5m2":                          {"e5m2,row,scale=f32", "none"},
		"fp8,act=e4m3,embed=e5m2":               {"e4m3,row,scale=f32", "e4m3,row,scale=f32"},
	} {
		s := parse(t, text)
		for i, weights := range []tensor.Format{s.WeightFormat(bf16), s.EmbeddingFormat(bf16)} {
			if got, ok := s.ActivationFormat(weights); got.String() != want[i] || ok != (want[i] != "none") {
				t.Errorf("%q gives %v weights inputs of %v (%v), want %s", text, weights, got, ok, want[i])
			}
		}
	}
}

func TestSpellingDoesNotMatter(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		words := someScheme(rng)
		want := parse(t, strings.Join(words, ","))
		if got := parse(t, want.String()); got != want {
			t.Fatalf("%v prints as %q, which parses to %q", words, want, got)
		}
		options := slices.Repeat(words[1:], 1+rng.IntN(2))
		rng.Shuffle(len(options), func(i, j int) { options[i], options[j] = options[j], options[i] })
		text := ""
		for _, word := range append(words[:1:1], options...) {
			word = strings.Replace(pick(rng, word, strings.Replace(word, "e4m3", "fp8", 1)), "=", pick(rng, "=", " = "), 1)
			text += pick(rng, "", " ", "\t") + pick(rng, word, strings.ToUpper(word)) + pick(rng, ",", " ,")
		}
		if text += pick(rng, "", "\r\n"); parse(t, text) != want {
			t.Fatalf("%q parses to %q, want %q", text, parse(t, text), want)
		}
	}
}

func TestBadSchemesNameTheirFault(t *testing.T) {
	for text, want := range map[string]string{
		"int9":                       `unknown weight type "int9": start with stored, f32`,
		"int32":                      "unknown weight type",
		"fp16":                       "unknown weight type",
		"none":                       "unknown weight type",
		",int4":                      "unknown weight type",
		"group=32,int4":              `unknown weight type "group=32"`,
		"int4,grup=32":               `unknown option "grup=32": the options are`,
		"int4,int8":                  `unknown option "int8"`,
		"int4,row=1":                 `unknown option "row=1"`,
		"int4,a\nb":                  "unknown option",
		"int4,group":                 "as in group=128",
		"int4,group=0":               "positive whole number",
		"int4,block=-4":              "positive whole number",
		"int4,group=99999999999":     "positive whole number",
		"int4,scale=int8":            "scale takes f32, f16 or bf16",
		"int4,act=int4":              "act takes auto, none, int8",
		"int4,embed=":                "embed takes",
		"int4,kv=bf16":               "kv takes f32, f16 or e4m3",
		"int4,row,group=32":          `"row" and "group=32" both set the granularity`,
		"int4,sym,asym":              "both set the symmetry",
		"int4,act=auto,act=int8":     "both set act",
		"int4,act=none,act=auto":     "both set act",
		"fp8,asym":                   "no zero points",
		"bf16,row":                   "bf16 weights have no scales",
		"f16,act=int8":               "needs int or fp8 weights",
		"int4,act-group=32":          "act-group needs act=",
		"int4,act=int8,act-group=48": "multiple of 32, not 48",
	} {
		_, err := quant.ParseScheme(text)
		oracle.Refused(t, err, "scheme ", want)
	}
}

func TestResolveOnlyFillsInDefaults(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		s, group := parse(t, strings.Join(someScheme(rng), ",")), pick(rng, 0, 32)
		if rng.IntN(10) == 0 {
			s = quant.Scheme{}
		}
		stored := tensor.Format{Code: pick(rng, floatTypes...)}
		if rng.IntN(4) == 0 {
			stored = parse(t, strings.Join(someScheme(rng), ",")).WeightFormat(stored)
		}
		r := s.Resolve(stored, group)
		weights := s.WeightFormat(stored)
		act, explicit := s.ActivationFormat(weights)
		resolvedAct, _ := r.ActivationFormat(weights)
		switch {
		case r.Resolve(stored, 64) != r:
			t.Fatalf("%q on %v resolves to %q, then to %q", s, stored, r, r.Resolve(stored, 64))
		case parse(t, r.String()) != r:
			t.Fatalf("%q does not parse to itself", r)
		case weights.Validate() != nil || r.WeightFormat(stored) != weights || r.EmbeddingFormat(stored) != s.EmbeddingFormat(stored):
			t.Fatalf("%q on %v and its resolution %q differ in their formats", s, stored, r)
		case (explicit || group == 0) && act != resolvedAct:
			t.Fatalf("%q has inputs of %v, but %q of %v", s, act, r, resolvedAct)
		case s != quant.Scheme{} && r.CacheType() != s.CacheType():
			t.Fatalf("%q and %q differ in their caches", s, r)
		}
	}
}
