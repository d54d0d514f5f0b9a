package gpu

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// pushedNumbers is how many of a formula's numbers map.comp takes as push constants. Any more specialize it.
const pushedNumbers = 17

func (c *compiler) formula(s *ir.Step, op ir.Map) kernel {
	return single("map", func() launch {
		terms, numbers, verbs, read := encodeFormula(op.Formula)
		views := slices.Repeat([]view{c.unused()}, ir.MaxOperands)
		var repeated, ints int
		for i, v := range s.Inputs {
			if views[i] = c.rows(v).by(word); !slices.Equal(v.Shape, s.Output.Shape) {
				views[i], repeated = views[i].whole(), repeated|1<<i
			}
			ints |= flag(v.Format == ir.Index) << i
		}
		return launch{
			shader: "map", constants: append(words(len(terms), verbs, read, repeated, ints, flag(op.Int)), terms...),
			push:  append(repetition(s, repeated), numbers...),
			views: append(views, c.rows(s.Output).by(word).written()),
			rows:  extentOf(s.Output, 1), cost: 16 * float64(len(terms)),
		}.perThread(c.device, 1)
	})
}

// encodeFormula returns map.comp's terms and pushed numbers, and a bit for each verb and each operand that they use.
func encodeFormula(f ir.Formula) (terms, numbers []uint32, verbs, read int) {
	const minusInfinity, sign = 0xFF800000, 1 << 31
	for _, t := range f {
		var fields [3]int
		copy(fields[:], t.Operands())
		switch bits := math.Float32bits(t.Value); {
		case t.Verb == ir.Argument:
			fields[0], read = t.A, read|1<<t.A
		case t.Verb == ir.Rounded:
			fields[1] = int(t.Type)
		case t.Verb == ir.Number && len(numbers) < pushedNumbers:
			fields[0], numbers = len(numbers), append(numbers, bits)
		case t.Verb == ir.Number:
			if bits > minusInfinity {
				bits -= sign
			}
			terms = append(terms, bits)
			continue
		}
		terms, verbs = append(terms, minusInfinity|uint32(int(t.Verb)<<18|fields[2]<<12|fields[1]<<6|fields[0])), verbs|1<<t.Verb
	}
	return terms, numbers, verbs, read
}

// repetition returns map.comp's rank, sizes and spans. Adjacent axes that the same operands have count as one.
func repetition(s *ir.Step, repeated int) []uint32 {
	var sizes, spans [ir.MaxRank]int
	count, needed := 0, 0
	for axis, size := range slices.Backward(s.Output.Shape) {
		span := 0
		for i, v := range s.Inputs {
			span |= flag(v.Shape[axis] > 1) << i & repeated
		}
		switch {
		case size == 1:
		case count > 0 && spans[count-1] == span:
			sizes[count-1] *= size
		default:
			sizes[count], spans[count], count = size, span, count+1
		}
		if span != 0 {
			needed = count
		}
	}
	var packed [2]uint32
	for axis, span := range spans {
		packed[axis/4] |= uint32(span) << (axis % 4 * 8)
	}
	return slices.Concat(words(needed), words(sizes[:]...), packed[:])
}
