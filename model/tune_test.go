package model

import (
	"slices"
	"testing"
)

func TestTuningShapes(t *testing.T) {
	want := []tuningShape{
		{1, 192, 256}, {512, 0, 512}, {1, 384, 512}, {512, 256, 1024}, {1, 768, 1024}, {512, 987, 1500}, {1, 1499, 1500},
		{2, 0, 256}, {4, 0, 256}, {8, 0, 256}, {16, 0, 256}, {32, 0, 256}, {64, 0, 256}, {128, 0, 256}, {256, 0, 256},
	}
	if got := tuningShapes(512, 1500, false); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	for _, limit := range []int{1, 2, 5, 17, 256, 257, 4096} {
		for _, encoder := range []bool{false, true} {
			shapes := tuningShapes(64, limit, encoder)
			if len(shapes) == 0 || slices.ContainsFunc(shapes, func(s tuningShape) bool {
				return s.tokens < 1 || s.before < 0 || s.before+s.tokens > s.context || s.context > limit
			}) {
				t.Errorf("a context of %d gave %v", limit, shapes)
			}
		}
	}
}
