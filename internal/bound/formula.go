package bound

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// span is all that a device may hold for a term: lo to hi, with −0 below +0, and perhaps NaN. It has no numbers if lo > hi.
type span struct {
	lo, hi float32
	nan    bool
}

func nothing() span { return span{lo: float32(math.Inf(1)), hi: float32(math.Inf(-1))} }

// add takes in a value, and 0 if a GPU may flush it.
func (s *span) add(x float32) {
	if codec.IsNaN(x) {
		s.nan = true
		return
	}
	s.lo, s.hi = min(s.lo, x), max(s.hi, x)
	if x != 0 && abs(x) < leastNormal {
		s.addZeros()
	}
}

func (s *span) addZeros() { s.lo, s.hi = min(s.lo, float32(math.Copysign(0, -1))), max(s.hi, 0) }

func (s span) holds(x float32) bool { return s.lo <= x && x <= s.hi || s.nan && codec.IsNaN(x) }

// corners appends the values between which every verb but Equal is monotonic, Power of a negative base aside.
func (s span) corners(list []float32) []float32 {
	switch {
	case math.Float32bits(s.lo) == math.Float32bits(s.hi):
		list = append(list, s.lo)
	case s.holds(0):
		list = append(list, s.lo, float32(math.Copysign(0, -1)), 0, s.hi)
	case s.lo < s.hi:
		list = append(list, s.lo, s.hi)
	}
	if s.nan {
		list = append(list, float32(math.NaN()))
	}
	return list
}

// spans returns what each element of a Map's result may be, before any conversion to int32. Exact verbs round the ends
// of a span as they round any value, so they widen nothing, and a jump counts only if its operand's span reaches it.
func spans(f ir.Formula, in []*tensor.Tensor) (results []span) {
	terms := make([]span, len(f))
	reference.Terms(f, in, func(values []float32) {
		for i, t := range f {
			if terms[i] = nothing(); t.Verb.Arity() > 0 {
				terms[i] = follow(t, terms)
			}
			terms[i].add(values[i])
		}
		results = append(results, terms[len(f)-1])
	})
	return results
}

// follow returns a term's span from those of the terms before it.
func follow(t ir.Term, terms []span) span {
	var room [3][5]float32
	corners := [3][]float32{room[0][:1], room[1][:1], room[2][:1]}
	for i, at := range t.Operands() {
		corners[i] = terms[at].corners(room[i][:0])
	}
	s := nothing()
	for _, a := range corners[0] {
		for _, b := range corners[1] {
			for _, c := range corners[2] {
				s.addResults(t, a, b, c)
			}
		}
	}
	switch a := terms[t.A]; {
	case t.Verb == ir.Equal && max(a.lo, terms[t.B].lo) <= min(a.hi, terms[t.B].hi):
		s.add(1)
	case t.Verb == ir.Power && a.lo < 0 && terms[t.B].lo < terms[t.B].hi:
		return span{float32(math.Inf(-1)), float32(math.Inf(1)), true} // whole exponents alternate in sign, and others give NaN
	}
	return s
}

// ulp is the most that one step of f32 is, relative to the value. Vulkan states its precision in those steps.
const ulp = 2 * unit

// addResults takes in all that a device may make of these very operands.
func (s *span) addResults(t ir.Term, a, b, c float32) {
	y := reference.Apply(t, a, b, c)
	s.add(y)
	// An exponential beyond 128 is 0 or infinite, whatever its error.
	x, exponential := float64(a), (3+2*min(abs(a), 128))*ulp
	switch t.Verb {
	case ir.Product, ir.Quotient:
		if abs(y) == leastNormal {
			s.addZeros() // it may be flushed before it is rounded up
		}
	case ir.Lesser, ir.Greater:
		if a == 0 && b == 0 {
			s.addZeros()
		}
	case ir.Sqrt:
		s.addNear(math.Sqrt(x), 5*ulp, 0)
	case ir.Exp:
		s.addNear(math.Exp(x), exponential, 0)
	case ir.Log:
		s.addNear(math.Log(x), 3*ulp, 0x1p-21)
	case ir.Tanh, ir.Erf:
		s.addNear(float64(y), 0, 32*unit)
	case ir.Sigmoid:
		s.addNear(float64(y), exponential*(1-float64(y))+4*ulp, 0)
	case ir.Power:
		// It is exp2(b × log2|a|), with the errors of those three steps.
		logarithm := math.Log2(abs(a))
		exponent := float64(b) * logarithm
		if slack := abs(b)*(3*ulp*math.Abs(logarithm)+0x1p-21) + (5+4*math.Abs(exponent))*ulp; slack < math.Inf(1) && !codec.IsNaN(y) {
			s.add(float32(math.Copysign(math.Exp2(exponent-slack), float64(y))))
			s.add(float32(math.Copysign(math.Exp2(exponent+slack), float64(y))))
		}
	}
}

// addNear takes in y with a relative error, and then an absolute one.
func (s *span) addNear(y, relative, absolute float64) {
	s.add(float32(y*(1-relative) - math.Copysign(absolute, y)))
	s.add(float32(y*(1+relative) + math.Copysign(absolute, y)))
}

// mapped is a Map's operands, with the spans of its result, which are worked out only if a device's bits differ.
type mapped struct {
	op    ir.Map
	in    []*tensor.Tensor
	spans []span
}

func (m *mapped) span(i int) span {
	if m.spans == nil {
		m.spans = spans(m.op.Formula, m.in)
	}
	return m.spans[i]
}

func (m *mapped) check(got, want *tensor.Tensor) error {
	for i, word := range slab.Ints(got) {
		if word == slab.Ints(want)[i] {
			continue
		}
		s := m.span(i)
		lo, hi := reference.Truncate(s.lo), reference.Truncate(s.hi)
		switch {
		case m.op.Int && (word < lo || word > hi) && (word != 0 || !s.nan):
			return &Mismatch{i, fmt.Sprintf("%d is %d, want %d, of %v", i, word, slab.Ints(want)[i], m.arguments(i))}
		case !m.op.Int && !s.holds(slab.Floats(got)[i]):
			allowed := ""
			if s.lo < s.hi {
				allowed = fmt.Sprintf(" (%v to %v)", s.lo, s.hi)
			}
			return &Mismatch{i, fmt.Sprintf("%d is %v, want %v%s, of %v", i, slab.Floats(got)[i], slab.Floats(want)[i], allowed, m.arguments(i))}
		}
	}
	return nil
}

// arguments returns the value of each operand for one element.
func (m *mapped) arguments(element int) []float32 {
	list := make([]float32, len(m.in))
	reference.Terms(m.op.Formula, m.in, func(values []float32) {
		for i := 0; element == 0 && i < len(values); i++ {
			if t := m.op.Formula[i]; t.Verb == ir.Argument {
				list[t.A] = values[i]
			}
		}
		element--
	})
	return list
}

// share is Expected.Share, with the room that each span leaves on the side to which the device strayed.
func (m *mapped) share(got, want *tensor.Tensor) (most float64) {
	for i, word := range slab.Ints(got) {
		if word == slab.Ints(want)[i] {
			continue
		}
		s := m.span(i)
		g, w, lo, hi := float64(slab.Floats(got)[i]), float64(slab.Floats(want)[i]), float64(s.lo), float64(s.hi)
		if m.op.Int {
			g, w, lo, hi = float64(word), float64(slab.Ints(want)[i]), float64(reference.Truncate(s.lo)), float64(reference.Truncate(s.hi))
		}
		room := hi - w
		if g < w {
			room = w - lo
		}
		if share := math.Abs(g-w) / room; share > most && !math.IsInf(g-w, 0) && !s.nan {
			most = share
		}
	}
	return most
}
