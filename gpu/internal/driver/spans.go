package driver

import "slices"

// span is the bytes from start up to end.
type span struct{ start, end int }

func (s span) size() int { return s.end - s.start }

func (s span) overlaps(o span) bool { return s.start < o.end && o.start < s.end }

// freeList holds a block's unused spans in order, no two of them touching.
type freeList []span

// take removes an aligned span from the first gap that has room.
func (f *freeList) take(size, alignment int) (span, bool) {
	for i, gap := range *f {
		start := roundUp(gap.start, alignment)
		if s := (span{start, start + size}); s.end <= gap.end {
			rest := slices.DeleteFunc([]span{{gap.start, s.start}, {s.end, gap.end}}, func(r span) bool { return r.size() == 0 })
			*f = slices.Replace(*f, i, i+1, rest...)
			return s, true
		}
	}
	return span{}, false
}

// give returns a span, and joins it to the gaps beside it.
func (f *freeList) give(s span) {
	list := *f
	first, _ := slices.BinarySearchFunc(list, s, func(a, b span) int { return a.start - b.start })
	last := first
	if last < len(list) && list[last].start == s.end {
		s.end = list[last].end
		last++
	}
	if first > 0 && list[first-1].end == s.start {
		first--
		s.start = list[first].start
	}
	*f = slices.Replace(list, first, last, s)
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
