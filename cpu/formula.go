package cpu

import (
	"slices"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/ir"
)

// A Map is interpreted a block at a time: each instruction is a vector routine, whose result goes to a register.
// A result that is the same throughout the block has one element.

// instruction is a verb, an operand of the Map, or else a number.
type instruction struct {
	verb     kernel.Verb
	operands []int
	operand  *operand
	number   []float32
	register int
}

// translate lists the instructions that the result needs. The last is a verb.
func translate(n node, op ir.Map) (code []instruction) {
	emit := func(in instruction) int {
		code = append(code, in)
		return len(code) - 1
	}
	places := map[int]int{}
	var place func(term int) int
	place = func(term int) int {
		if at, ok := places[term]; ok {
			return at
		}
		switch t := op.Formula[term]; t.Verb {
		case ir.Through:
			places[term] = place(t.A)
		case ir.Number:
			places[term] = emit(instruction{number: []float32{t.Value}})
		case ir.Argument:
			if places[term] = emit(instruction{operand: newOperand(n, n.in[t.A])}); n.in[t.A].Format == ir.Index {
				places[term] = emit(instruction{verb: n.FromInt, operands: []int{places[term]}})
			}
		default:
			in := instruction{verb: n.Verbs[t.Verb]}
			if t.Verb == ir.Rounded {
				in.verb = n.Round[t.Type]
			}
			for _, at := range t.Operands() {
				in.operands = append(in.operands, place(at))
			}
			places[term] = emit(in)
		}
		return places[term]
	}
	if result := place(len(op.Formula) - 1); op.Int {
		emit(instruction{verb: n.ToInt, operands: []int{result}})
	} else if code[result].verb == nil {
		emit(instruction{verb: n.Verbs[ir.Through], operands: []int{result}})
	}
	return code
}

// allot gives each instruction the first register that no later one reads, and makes operands name registers.
func allot(code []instruction) {
	lastReader := make([]int, len(code))
	for i, in := range code {
		for _, at := range in.operands {
			lastReader[at] = i
		}
	}
	var busyUntil []int
	for i := range code {
		in := &code[i]
		if in.register = slices.IndexFunc(busyUntil, func(last int) bool { return last < i }); in.register < 0 {
			in.register, busyUntil = len(busyUntil), append(busyUntil, 0)
		}
		busyUntil[in.register] = lastReader[i]
		for j, at := range in.operands {
			in.operands[j] = code[at].register
		}
	}
}

func buildMap(n node) func() {
	code := translate(n, n.step.Op.(ir.Map))
	allot(code)
	return n.elementwise(func(s *blockScratch, lo, count int) {
		var results [len(s.terms)][]float32
		for i := range code {
			in := &code[i]
			switch dst := s.terms[in.register][:count]; {
			case in.operand != nil:
				results[in.register] = in.operand.read(s, dst, lo)
			case in.verb == nil:
				results[in.register] = in.number
			default:
				var x [3][]float32
				length := 1
				for j, register := range in.operands {
					x[j], length = results[register], max(length, len(results[register]))
				}
				if dst = dst[:length]; i == len(code)-1 {
					dst = n.wordsOf(s, n.out, lo, count)
				}
				in.verb(dst, x[0], x[1], x[2])
				results[in.register] = dst
			}
		}
	})
}

// operand is an input of a Map, repeated to the shape of the result.
type operand struct {
	*program
	value *value
	// axes are the result's, merged, and period is how many of its elements pass before the operand's repeat.
	axes   []axis
	period int
}

func newOperand(n node, v *value) *operand {
	o := &operand{program: n.program, value: v, period: ir.Count(n.out.Shape)}
	for i, size := range n.out.Shape {
		a := axis{size: size, to: ir.Count(n.out.Shape[i+1:])}
		if v.Shape[i] > 1 {
			a.from = ir.Count(v.Shape[i+1:])
		}
		o.axes = append(o.axes, a)
	}
	if o.axes = merged(o.axes); len(o.axes) > 1 && o.axes[0].from == 0 {
		o.period = o.axes[0].to
	}
	return o
}

// read returns the operand for the len(spare) elements from lo on. It fills spare only if those are not one run.
func (o *operand) read(s *blockScratch, spare []float32, lo int) []float32 {
	last, outer := o.axes[len(o.axes)-1], o.axes[:len(o.axes)-1]
	if len(outer) == 0 && last.from == 1 {
		return o.wordsOf(s, o.value, lo, len(spare))
	}
	x, once := o.value.floats(), min(o.period, len(spare))
	for done, row, col := 0, lo/last.size, lo%last.size; done < once; row, col = row+1, 0 {
		_, at := locate(outer, row)
		count := min(last.size-col, once-done)
		run := x[at+col*last.from:][:max(count*last.from, 1)]
		if count == len(spare) {
			return run
		}
		o.Verbs[ir.Through](spare[done:][:count], run, nil, nil)
		done += count
	}
	for ; once < len(spare); once *= 2 {
		copy(spare[once:], spare[:once])
	}
	return spare
}
