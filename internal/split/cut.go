// Package split makes one device of several, which are its ranks. They may be in one process, or one in each under MPI.
//
// Compiling rewrites a graph for each rank. The weights of a layer are cut along an axis, and the cut spreads to the nodes
// before and after it as far as their ops allow (links.go, assign.go). Where a node needs more than its rank has, the
// graph ends and another begins (pieces.go), and between the two the ranks sum or gather on the host (exchange.go).
// So any graph runs, and a poor cut costs only time.
package split

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// shares divides any length among the ranks: rank r takes from ends[r]/of of it to ends[r+1]/of.
type shares struct {
	ends []int
	of   int
}

// only gives one rank everything.
func only(rank, ranks int) *shares {
	return &shares{slices.Concat(make([]int, rank+1), slices.Repeat([]int{1}, ranks-rank)), 1}
}

func (s *shares) span(rank, length int) (lo, hi int) {
	return s.ends[rank] * length / s.of, s.ends[rank+1] * length / s.of
}

// holds reports whether a rank has any part. Nil shares give each rank all.
func (s *shares) holds(rank int) bool { return s == nil || s.ends[rank] < s.ends[rank+1] }

// first returns the lowest rank that has a part.
func (s *shares) first() int {
	return slices.IndexFunc(s.ends, func(end int) bool { return end > 0 }) - 1
}

// cut says what each rank has of a value. The zero cut gives each all of it.
type cut struct {
	*shares
	// The axis is repeat equal runs, and the shares divide each. That is what becomes of heads when they merge with a batch.
	axis, repeat int
}

// entire is the axis of a cut that keeps a value in one piece, on one rank.
const entire = -1

func (c cut) whole() bool { return c.shares == nil }

// divides reports whether ranks have different parts of an axis.
func (c cut) divides() bool { return !c.whole() && c.axis != entire }

// run returns the length along the axis that the shares divide.
func (c cut) run(sizes []int) int { return sizes[c.axis] / c.repeat }

// period returns the length of a run in elements.
func (c cut) period(sizes []int) int { return ir.Count(sizes[c.axis:]) / c.repeat }

// length returns what a rank has of the cut axis, if that has this size.
func (c cut) length(size, rank int) int {
	lo, hi := c.span(rank, size/c.repeat)
	return (hi - lo) * c.repeat
}

// typeOf returns the type of a rank's part.
func (c cut) typeOf(t ir.Type, rank int) ir.Type {
	if c.divides() {
		t.Shape = slices.Clone(t.Shape)
		t.Shape[c.axis].Size = c.length(t.Shape[c.axis].Size, rank)
	}
	return t
}

// reshaped returns the same cut of the same elements in another shape, if an axis of that has it.
func (c cut) reshaped(from, to []int) (cut, bool) {
	period := c.period(from)
	for axis := range to {
		if stride := ir.Count(to[axis+1:]); stride < period {
			return cut{c.shares, axis, to[axis] * stride / period}, period%stride == 0 && to[axis]*stride%period == 0
		}
	}
	return cut{}, false
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func lcm(a, b int) int { return a / gcd(a, b) * b }
