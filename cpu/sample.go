package cpu

import (
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// candidate is a token that may be chosen. Keys are distinct, and a likelier token has a greater one.
type candidate struct {
	key    uint64
	weight uint32
}

func newCandidate(id int, logit float32, weight uint32) candidate {
	b := math.Float32bits(logit)
	return candidate{uint64(b^(uint32(int32(b)>>31)|1<<31))<<32 | uint64(^uint32(id)), weight}
}

func (c candidate) id() int32 { return int32(^uint32(c.key)) }

func buildSample(n node) func() {
	count := n.in[0].Layout.Cols
	listBytes := count * int(unsafe.Sizeof(candidate{}))
	rowBytes, words := codec.RoundUp(listBytes+4*count, 64), ir.SeenWords(count)
	scratch := n.plan.Reserve(n.step, n.in[0].Layout.Rows*rowBytes)
	return n.byRow(n.in[0], func(r int) {
		memory, d := n.slot(scratch)[r*rowBytes:], ir.DrawAt(n.in[1].ints(), r)
		logits := codec.View[float32](memory[listBytes:])[:count]
		penalize(logits, n.in[0].row(r), &d, n.in[2].ints()[r*words:][:words])
		if peak := n.Max(logits); d.Scale == 0 || !(math.Abs(float64(peak)) <= math.MaxFloat32) {
			n.out.ints()[r] = int32(n.Index(logits, peak)) // a NaN is the maximum and equals nothing
		} else {
			n.out.ints()[r] = choose(unsafe.Slice((*candidate)(unsafe.Pointer(&memory[0])), count), logits, peak, &d)
		}
	})
}

func penalize(dst, x []float32, d *ir.Draw, seen []int32) {
	for i, v := range x {
		dst[i] = d.Penalize(v, false)
	}
	repeat := func(i int) {
		if i >= 0 && i < len(x) {
			dst[i] = d.Penalize(x[i], true)
		}
	}
	repeat(int(d.Last))
	for at, word := range seen {
		for left := uint32(word); left != 0; left &= left - 1 {
			repeat(32*at + bits.TrailingZeros32(left))
		}
	}
}

// choose sorts nothing: each cut is a selection. Room has a place for every logit.
func choose(room []candidate, logits []float32, peak float32, d *ir.Draw) int32 {
	list := room[:0]
	if k := int(d.TopK); k > 0 && k < len(logits) {
		list = greatest(list, logits, k)
		for i, c := range list {
			list[i].weight = d.Weight(logits[c.id()], peak)
		}
	} else {
		list = weigh(room, logits, peak, d)
	}
	if d.TopP != ir.WholeShare {
		list = through(list, ir.Share(total(list)-1, d.TopP))
	}
	if d.LeastWeight > 1 {
		list = slices.DeleteFunc(list, func(c candidate) bool { return c.weight < d.LeastWeight })
	}
	list = through(narrow(list, d.Random))
	return list[len(list)-1].id()
}

// narrow returns what is left of a draw: the candidates of about the weight of its answer, and the target among them.
// Two light passes cost less than selecting from a whole vocabulary.
func narrow(list []candidate, random uint32) ([]candidate, uint64) {
	const perHalving = 32
	var bands [32 * perHalving]uint64
	band := func(c candidate) int { // the heaviest first
		zeros := bits.LeadingZeros32(c.weight | 1)
		return zeros*perHalving + int(^(c.weight<<zeros)/(1<<31/perHalving)%perHalving)
	}
	var all uint64
	for _, c := range list {
		bands[band(c)] += uint64(c.weight)
		all += uint64(c.weight)
	}
	at, target := 0, ir.Share(all, random)
	for ; target >= bands[at]; at++ {
		target -= bands[at]
	}
	kept := list[:0]
	for _, c := range list {
		if band(c) == at {
			kept = append(kept, c)
		}
	}
	return kept, target
}

// weigh lists the tokens that count towards top-p, or else those that min-p keeps.
func weigh(room []candidate, logits []float32, peak float32, d *ir.Draw) []candidate {
	count, least := 0, uint64(d.LeastWeight)
	if d.TopP != ir.WholeShare {
		least = 1
	}
	for id, logit := range logits {
		weight := d.Weight(logit, peak)
		room[count] = newCandidate(id, logit, weight)
		_, light := bits.Sub64(uint64(weight), least, 0)
		count += 1 - int(light)
	}
	return room[:count]
}

// greatest appends the k greatest logits. Whenever it has 2k it keeps half, whose least bars later entries.
func greatest(list []candidate, logits []float32, k int) []candidate {
	bar := float32(math.NaN())
	for id, logit := range logits {
		if logit <= bar {
			continue
		}
		if list = append(list, newCandidate(id, logit, 1)); len(list) == 2*k {
			list = through(list, uint64(k-1))
			bar = logits[list[k-1].id()]
		}
	}
	return through(list, uint64(k-1))
}

// through returns the likeliest candidates, up to the one at which their weight exceeds target. That one is last,
// and the others are in any order. Target must be less than the list's weight.
func through(list []candidate, target uint64) []candidate {
	for lo, hi, random := 0, len(list), uint64(1); ; {
		random = random*6364136223846793005 + 1442695040888963407
		at := lo + int(random>>32)%(hi-lo)
		pivot := list[at]
		list[at] = list[hi-1]
		split, before := partition(list[lo:hi-1], pivot.key)
		split += lo
		list[hi-1], list[split] = list[split], pivot
		switch end := before + uint64(pivot.weight); {
		case target < before:
			hi = split
		case target < end:
			return list[:split+1]
		default:
			lo, target = split+1, target-end
		}
	}
}

// partition moves the keys above pivot to the front, and returns their count and weight. It has no branch to mispredict.
func partition(list []candidate, pivot uint64) (count int, weight uint64) {
	for i, c := range list {
		_, above := bits.Sub64(pivot, c.key, 0)
		list[i], list[count] = list[count], c
		count, weight = count+int(above), weight+uint64(c.weight)&-above
	}
	return count, weight
}

func total(list []candidate) (weight uint64) {
	for _, c := range list {
		weight += uint64(c.weight)
	}
	return weight
}
