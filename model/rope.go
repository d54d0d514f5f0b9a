package model

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/vkquant/vkquant/model/internal/weights"
)

// ropeKeys holds each spelling of the rotary settings: transformers 4 writes rope_theta and rope_scaling,
// and version 5 puts both in rope_parameters.
type ropeKeys struct {
	Theta             *float32     `json:"rope_theta"`
	Scaling           ropeSettings `json:"rope_scaling"`
	Parameters        ropeSettings `json:"rope_parameters"`
	Partial           float64      `json:"partial_rotary_factor"`
	OriginalPositions float32      `json:"original_max_position_embeddings"`
	Interleaved       bool         `json:"rope_interleaved"`
}

type ropeSettings struct {
	key string // that holds them

	Type              string   `json:"rope_type"`
	OldType           string   `json:"type"`
	Theta             *float32 `json:"rope_theta"`
	Partial           float64  `json:"partial_rotary_factor"`
	Factor            float32  `json:"factor"`
	OriginalPositions float32  `json:"original_max_position_embeddings"`
	Gain              *float64 `json:"attention_factor"`
	// llama3
	Low  float32 `json:"low_freq_factor"`
	High float32 `json:"high_freq_factor"`
	// yarn
	Fast      float64 `json:"beta_fast"`
	Slow      float64 `json:"beta_slow"`
	Mscale    float64 `json:"mscale"`
	MscaleAll float64 `json:"mscale_all_dim"`
	Truncate  *bool   `json:"truncate"`
	// longrope
	Short []float32 `json:"short_factor"`
	Long  []float32 `json:"long_factor"`
	// The settings may be keyed by the type of layer.
	Full    *ropeSettings `json:"full_attention"`
	Sliding *ropeSettings `json:"sliding_attention"`
}

func (r ropeSettings) kind() string { return cmp.Or(r.Type, r.OldType, "default") }
func (r ropeSettings) empty() bool  { return reflect.ValueOf(r).IsZero() }

// rotary is how positions turn the pairs of a head.
type rotary struct {
	// frequencies has the angle per position of each pair that turns.
	frequencies []float32
	// gain multiplies the cosines and sines.
	gain float32
	// long, if set, replaces frequencies at every position of a sequence of more than shortLimit tokens.
	long       []float32
	shortLimit int
}

// settings returns those of a model whose layers all turn alike.
func (c ropeKeys) settings(k *checker) ropeSettings {
	r, key := c.Parameters, "rope_parameters"
	if !c.Scaling.empty() {
		r, key = c.Scaling, "rope_scaling"
	}
	if r.Sliding != nil {
		k.failf("%s has sliding_attention, and only Gemma 3 turns those layers differently", key)
	}
	r = *cmp.Or(r.Full, &r)
	r.key = key
	return r
}

// rotary works in f32, as transformers does, because far positions magnify the rounding. YaRN may raise o's positions.
func (c ropeKeys) rotary(k *checker, r ropeSettings, o *outline, partial bool) *rotary {
	theta := *cmp.Or(r.Theta, c.Theta, new(float32(10000)))
	k.positive("rope_theta", float64(theta))
	share := cmp.Or(r.Partial, c.Partial, 1)
	width := int(float64(o.headDim.Size) * share)
	if !partial && share != 1 {
		k.failf("partial_rotary_factor is %v, and this family supports only 1", share)
	} else if share > 1 || width < 2 || width%2 != 0 {
		k.failf("partial_rotary_factor is %v, which does not turn a whole number of the pairs in a head of %d", share, o.headDim.Size)
	}
	if c.Interleaved {
		k.failf("rope_interleaved is true, and only transformers' order of rotary pairs is supported")
	}
	r.OriginalPositions = cmp.Or(c.OriginalPositions, r.OriginalPositions, float32(o.positions.Size))
	k.positive("original_max_position_embeddings", float64(r.OriginalPositions))
	if k.err != nil {
		return nil
	}
	// each makes the frequencies from each pair's positions per radian.
	each := func(frequency func(pair int, period float32) float32) []float32 {
		list := make([]float32, width/2)
		for i := range list {
			list[i] = frequency(i, float32(math.Pow(float64(theta), float64(float32(2*i)/float32(width)))))
		}
		return list
	}
	stretch := cmp.Or(r.Factor, float32(o.positions.Size)/r.OriginalPositions)
	switch r.kind() {
	case "default", "dynamic": // which differs only past max_position_embeddings
		return &rotary{frequencies: each(func(_ int, period float32) float32 { return 1 / period }), gain: 1}
	case "linear":
		k.positive(r.key+".factor", float64(r.Factor))
		return &rotary{frequencies: each(func(_ int, period float32) float32 { return 1 / period / r.Factor }), gain: 1}
	case "llama3":
		return &rotary{frequencies: each(r.llama3(k)), gain: 1}
	case "yarn":
		k.positive(r.key+".factor", float64(stretch))
		// Qwen's instructions for a long context add these settings, and leave max_position_embeddings as it was.
		if reach := min(float64(stretch)*float64(r.OriginalPositions), math.MaxInt32); reach >= float64(o.positions.Size+1) {
			o.positions = weights.Axis{Size: int(reach), Key: r.key + ".factor × original_max_position_embeddings"}
		}
		return &rotary{frequencies: each(r.yarn(stretch, float64(theta), width)), gain: r.yarnGain(float64(stretch))}
	case "longrope":
		return r.longRope(k, float64(stretch), width/2, each)
	}
	k.failf("%s has the RoPE type %q, and only default, linear, dynamic, llama3, yarn and longrope are supported", r.key, r.kind())
	return nil
}

// llama3 stretches slow waves by the factor, keeps fast ones, and blends those between.
func (r ropeSettings) llama3(k *checker) func(int, float32) float32 {
	k.positive(r.key+".factor", float64(r.Factor))
	k.positive(r.key+".low_freq_factor", float64(r.Low))
	if r.High <= r.Low {
		k.failf("%s.high_freq_factor (%v) must be above low_freq_factor (%v)", r.key, r.High, r.Low)
	}
	return func(_ int, period float32) float32 {
		f := 1 / period
		kept := min(max((r.OriginalPositions/(2*math.Pi/f)-r.Low)/(r.High-r.Low), 0), 1)
		return (1-kept)*f/r.Factor + float32(kept*f)
	}
}

// yarn does the same, with a blend that is linear in the pair's index.
func (r ropeSettings) yarn(stretch float32, theta float64, width int) func(int, float32) float32 {
	// pair returns which pair turns that many times in the original context.
	pair := func(turns float64) float64 {
		return float64(width) * math.Log(float64(r.OriginalPositions)/(turns*2*math.Pi)) / (2 * math.Log(theta))
	}
	first, last := pair(cmp.Or(r.Fast, 32)), pair(cmp.Or(r.Slow, 1))
	if r.Truncate == nil || *r.Truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(width-1))
	return func(i int, period float32) float32 {
		kept := 1 - min(max((float32(i)-float32(first))/float32(cmp.Or(last-first, 0.001)), 0), 1)
		return float32(1/(stretch*period)*(1-kept)) + float32(1/period*kept)
	}
}

func (r ropeSettings) yarnGain(stretch float64) float32 {
	gain := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(stretch, 1)) }
	switch {
	case r.Gain != nil:
		return float32(*r.Gain)
	case r.Mscale != 0 && r.MscaleAll != 0:
		return float32(gain(r.Mscale) / gain(r.MscaleAll))
	}
	return float32(gain(1))
}

// longRope divides each frequency by a factor of its own, from one list or the other.
func (r ropeSettings) longRope(k *checker, stretch float64, pairs int, each func(func(int, float32) float32) []float32) *rotary {
	divided := func(key string, factors []float32) []float32 {
		if len(factors) != pairs || slices.Min(factors) <= 0 {
			k.failf("%s.%s must have %d positive numbers, one for each pair that turns, and has %d entries", r.key, key, pairs, len(factors))
			return nil
		}
		return each(func(i int, period float32) float32 { return 1 / (factors[i] * period) })
	}
	gain := math.Sqrt(1 + math.Log(max(stretch, 1))/math.Log(float64(r.OriginalPositions)))
	result := &rotary{frequencies: divided("short_factor", r.Short), gain: float32(*cmp.Or(r.Gain, &gain))}
	if !slices.Equal(r.Short, r.Long) {
		result.long, result.shortLimit = divided("long_factor", r.Long), int(min(r.OriginalPositions, 1<<30))
	}
	return result
}
