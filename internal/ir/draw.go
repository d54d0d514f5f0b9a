package ir

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/vkquant/vkquant/internal/codec"
)

// Draw is how Sample chooses from one row. The logits are penalized, put in falling order with ties by index, and
// given integer weights, whose sums are exact in any order. TopK, TopP and LeastWeight each keep a start of that list,
// in turn, and the choice is the first whose running weight exceeds Share(weight kept, Random).
// If Scale is 0 or the first logit is infinite, the choice is the first.
//
// shaders/ranks.glsl and shaders/sample.comp repeat this layout and arithmetic.
type Draw struct {
	// Last counts as a repeat, like the indices that were seen. It may be any value, since a device may supply it.
	Last int32
	// A repeat's logit is multiplied by Above if it is positive, and else by Below.
	Above, Below float32
	// Scale turns the gap below the greatest logit into steps, of which 2²⁰ halve a weight.
	Scale float32
	// TopK keeps that many, or all if it is 0.
	TopK uint32
	// TopP keeps those up to the first whose running weight exceeds Share(weight kept − 1, TopP), unless it is WholeShare.
	TopP uint32
	// LeastWeight drops those that weigh less. It is from 1 to PeakWeight.
	LeastWeight uint32
	Random      uint32
}

const (
	// DrawWords is the size of a Draw in int32s.
	DrawWords = 8
	// LastWord is the place of its Last.
	LastWord = 0
	// PeakWeight is the weight of the greatest logit.
	PeakWeight = 1 << 31
	// WholeShare is the TopP that keeps all.
	WholeShare = math.MaxUint32

	stepBits = 20
	// These bounds keep every product and difference clear of the subnormals, which a GPU may flush.
	leastLogit, mostPenalty, mostScale = 0x1p-64, 0x1p10, 0x1p100
)

// NewDraw encodes settings that mean what they do in transformers. Penalty is from 0.001 to 1000, topP and minP
// from 0 to 1, and a temperature of 0 takes the greatest logit.
func NewDraw(penalty, temperature float64, topK int, topP, minP float64) Draw {
	d := Draw{
		Last: -1, Above: float32(1 / penalty), Below: float32(penalty), TopK: uint32(min(topK, math.MaxInt32)),
		TopP: uint32(min(topP*0x1p32, WholeShare)), LeastWeight: uint32(max(math.Ceil(minP*PeakWeight), 1)),
	}
	if temperature > 0 {
		d.Scale = float32(min(max(math.Log2E*(1<<stepBits)/temperature, 1/mostScale), mostScale))
	}
	return d
}

// Words returns the memory of d, as a row of Sample's input.
func (d *Draw) Words() []int32 { return (*[DrawWords]int32)(unsafe.Pointer(d))[:] }

// DrawAt returns a row of Sample's input.
func DrawAt(words []int32, row int) (d Draw) {
	copy(d.Words(), words[row*DrawWords:])
	return d
}

// SeenWords returns the int32s that hold a bit for each of that many logits.
func SeenWords(logits int) int { return codec.CeilDiv(logits, 32) }

func (d *Draw) valid() bool {
	within := func(x, most float32) bool { return x >= 1/most && x <= most }
	return within(d.Above, mostPenalty) && within(d.Below, mostPenalty) && (d.Scale == 0 || within(d.Scale, mostScale)) &&
		d.LeastWeight >= 1 && d.LeastWeight <= PeakWeight
}

// Penalize returns the logit that counts. One too small to matter becomes 0.
func (d *Draw) Penalize(logit float32, repeat bool) float32 {
	switch {
	case math.Float32bits(logit)<<1 < math.Float32bits(leastLogit)<<1:
		return 0
	case !repeat:
		return logit
	case logit > 0:
		return float32(logit * d.Above)
	}
	return float32(logit * d.Below)
}

// Weight returns PeakWeight × exp((logit − peak) / temperature), for a finite peak. It never rises as the logit falls.
// Each operation rounds to f32: the conversions forbid a fused multiply-add.
func (d *Draw) Weight(logit, peak float32) uint32 {
	gap := float32((peak - logit) * d.Scale)
	if gap >= 32<<stepBits {
		return 0
	}
	steps := uint32(gap)
	x := float32(int32(steps%(1<<stepBits))) * (1.0 / (1 << stepBits))
	// 2⁻ˣ on [0, 1), within 5e-7.
	y := float32(x*-0.00100363046) + 0.00934423134
	y = float32(x*y) - 0.0554085597
	y = float32(x*y) + 0.240214691
	y = float32(x*y) - 0.693146944
	y = float32(x*y) + 1
	return max(uint32(y*PeakWeight), PeakWeight/2) >> (steps >> stepBits)
}

// Share returns ⌊weight × fraction / 2³²⌋.
func Share(weight uint64, fraction uint32) uint64 {
	high, _ := bits.Mul64(weight, uint64(fraction)<<32)
	return high
}
