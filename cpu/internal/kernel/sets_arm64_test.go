package kernel

import "testing"

// The NEON GemmNarrow copies 32 stretches of weights at a time, and the other tests stay within one copy.
func TestLongPanelsMatchTheirTwin(t *testing.T) {
	twins(t, "narrow", 0, 0, func(s *Set, r *trial) {
		tokens, count, walk := 1+r.IntN(5), []int{31, 32, 33, 64, 65}[r.IntN(5)], r.walk()
		n := int(walk.Stretch)
		c, w := view[Vector](r.small(tokens*Lanes)), r.bytes(count*n*Lanes, 0xFF)
		s.GemmNarrow(c, w, r.affines(count, 8), r.records(tokens*count, 1, walk), w, count*(n+Trailer), walk)
	})
}
