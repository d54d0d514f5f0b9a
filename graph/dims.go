package graph

import "slices"

func sizes(list ...int) []Dim {
	shape := make([]Dim, len(list))
	for i, n := range list {
		shape[i] = Size(n)
	}
	return shape
}

// agree reports whether two lengths are the same, or may prove so in a run.
func agree(a, b Dim) bool { return a == b || a == Dim{} || b == Dim{} }

func (v *value) mustHave(shape ...Dim) {
	if !slices.EqualFunc(v.shape, shape, agree) {
		failf("%s must have shape %v, not %v", v.name, shape, v.shape)
	}
}

func (v *value) ofRank(rank int) *value {
	if len(v.shape) != rank {
		failf("%v must have %d axes", v, rank)
	}
	return v
}

func (v *value) axis(i int) int {
	rank := len(v.shape)
	if i < -rank || i >= rank {
		failf("%v has no axis %d", v, i)
	}
	return (i + rank) % rank
}

func (v *value) dim(i int) Dim { return v.shape[v.axis(i)] }

// fixed returns the length of an axis that must not depend on a run.
func (v *value) fixed(i int) int {
	if v.dim(i).Size() == 0 {
		failf("axis %d of %v must have a fixed size", v.axis(i), v)
	}
	return v.dim(i).Size()
}

// with returns v's shape with any number of axes in the place of one.
func (v *value) with(axis int, instead ...Dim) []Dim {
	return slices.Concat(v.shape[:v.axis(axis)], instead, v.shape[v.axis(axis)+1:])
}

// broadcast returns the shape that NumPy gives to two values, leaving out their last axes.
func broadcast(x, y *value, leave int) []Dim {
	long, short := x.shape[:len(x.shape)-leave], y.shape[:len(y.shape)-leave]
	if len(long) < len(short) {
		long, short = short, long
	}
	shape := slices.Clone(long)
	for i, d := range short {
		switch at := &shape[len(long)-len(short)+i]; {
		case d == Size(1):
		case *at == Size(1), *at == Dim{}:
			*at = d
		case !agree(*at, d):
			failf("%v and %v do not broadcast", x, y)
		}
	}
	return shape
}

// quotient returns the number of elements in one shape for each in another, or the zero Dim if only a run can tell.
// It is not whole if the sizes cannot divide.
func quotient(shape, by []Dim) (d Dim, whole bool) {
	above, below := 1, 1
	var symbols []Dim
	for _, d := range shape {
		if above *= max(d.Size(), 1); d.Size() == 0 {
			symbols = append(symbols, d)
		}
	}
	for _, d := range by {
		if below *= max(d.Size(), 1); d.Size() == 0 {
			at := slices.Index(symbols, d)
			if at < 0 || d == (Dim{}) {
				return Dim{}, true
			}
			symbols = slices.Delete(symbols, at, at+1)
		}
	}
	switch {
	case below < 1: // it overflowed
		return Dim{}, false
	case len(symbols) == 0:
		return Size(above / below), above%below == 0
	case len(symbols) == 1 && above == below:
		return symbols[0], true
	}
	return Dim{}, true
}
