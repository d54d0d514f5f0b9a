package model

import (
	"cmp"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// ropeKeys holds each spelling of the rotary settings: transformers 4 writes rope_theta and rope_scaling,
// and version 5 puts both in rope_parameters.
type ropeKeys struct {
	Theta             *float32    `json:"rope_theta"`
	Scaling           ropeScaling `json:"rope_scaling"`
	Parameters        ropeScaling `json:"rope_parameters"`
	Partial           float32     `json:"partial_rotary_factor"`
	OriginalPositions float32     `json:"original_max_position_embeddings"`
	Interleaved       bool        `json:"rope_interleaved"`
}

type ropeScaling struct {
	Type              string   `json:"rope_type"`
	OldType           string   `json:"type"`
	Theta             *float32 `json:"rope_theta"`
	Partial           float32  `json:"partial_rotary_factor"`
	Factor            float32  `json:"factor"`
	Low               float32  `json:"low_freq_factor"`
	High              float32  `json:"high_freq_factor"`
	OriginalPositions float32  `json:"original_max_position_embeddings"`
	// The settings may be keyed by the type of layer.
	Full    *ropeScaling `json:"full_attention"`
	Sliding *ropeScaling `json:"sliding_attention"`
}

// frequencies returns the angle per position of each pair in a head. It works in f32, as transformers does,
// because far positions magnify the rounding.
func (c ropeKeys) frequencies(k *checker, headDim int, positions float32) []float32 {
	r, key := c.Parameters, "rope_parameters"
	if c.Scaling != (ropeScaling{}) {
		r, key = c.Scaling, "rope_scaling"
	}
	if r.Sliding != nil {
		k.failf("%s has sliding_attention, and layers with a sliding window are not supported", key)
	}
	r = *cmp.Or(r.Full, &r)
	theta := *cmp.Or(r.Theta, c.Theta, new(float32(10000)))
	k.positive("rope_theta", float64(theta))
	if partial := cmp.Or(r.Partial, c.Partial, 1); partial != 1 {
		k.failf("partial_rotary_factor is %v, and only 1 is supported", partial)
	}
	if c.Interleaved {
		k.failf("rope_interleaved is true, and only transformers' order of rotary pairs is supported")
	}
	scale := r.scaler(k, key, cmp.Or(c.OriginalPositions, r.OriginalPositions, positions))
	if k.err != nil {
		return nil
	}
	frequencies := make([]float32, headDim/2)
	for i := range frequencies {
		frequencies[i] = scale(1 / float32(math.Pow(float64(theta), float64(float32(2*i)/float32(headDim)))))
	}
	return frequencies
}

// scaler returns how the RoPE type changes a frequency, for a model first trained on that many positions.
func (r ropeScaling) scaler(k *checker, key string, positions float32) func(float32) float32 {
	switch kind := cmp.Or(r.Type, r.OldType, "default"); kind {
	case "default":
		return func(f float32) float32 { return f }
	case "linear":
		k.positive(key+".factor", float64(r.Factor))
		return func(f float32) float32 { return f / r.Factor }
	case "llama3":
		k.positive(key+".factor", float64(r.Factor))
		k.positive(key+".low_freq_factor", float64(r.Low))
		k.positive(key+".original_max_position_embeddings", float64(positions))
		if r.High <= r.Low {
			k.failf("%s.high_freq_factor (%v) must be above low_freq_factor (%v)", key, r.High, r.Low)
		}
		return func(f float32) float32 {
			// Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
			kept := min(max((positions/(2*math.Pi/f)-r.Low)/(r.High-r.Low), 0), 1)
			return (1-kept)*f/r.Factor + float32(kept*f)
		}
	default:
		k.failf("%s has the RoPE type %q, and only default, linear and llama3 are supported", key, kind)
		return nil
	}
}

// angles looks up each token's cosines and sines in a table made on the host, since a driver's are not exact.
func (n *net) angles(name string) *ir.Node {
	frequencies := n.frequencies
	table := weights.Computed(n.context, n.headDim.Size, func(row []float32, position int) {
		for i, f := range frequencies {
			sin, cos := math.Sincos(float64(float32(float32(position) * f)))
			row[i], row[len(frequencies)+i] = float32(cos), float32(sin)
		}
	})
	n.tableBytes += 4 * int64(n.context) * int64(n.headDim.Size)
	return n.Add(name, ir.Embedding{}, n.Add(name+".table", ir.Param{Source: table}), n.Positions)
}
