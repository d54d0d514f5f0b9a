package gpu

import (
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
)

func TestEveryMatvecShapeFitsItsDevice(t *testing.T) {
	floor := driver.Adapter{Name: "floor", Limits: driver.Limits{MaxInvocations: 128, MaxGroupSize: [3]int{128, 128, 64}, SharedBytes: 16 << 10}}
	floor.Subgroup = driver.Subgroup{Size: 128, MinSize: 128, MaxSize: 128}
	adapters := []driver.Adapter{floor}
	for _, name := range cards {
		adapters = append(adapters, described(name))
	}
	for _, a := range adapters {
		h := hardware{Adapter: a}
		for _, tokens := range []int{1, 2, 3, 8} {
			for _, size := range [][2]int{{1, 1}, {64, 160}, {576, 576}, {4096, 14336}, {262144, 1152}} {
				for flags := range 32 {
					w := matvecWork{
						tokens: tokens, n: size[0], k: size[1], run: []int{32, 4}[flags&1],
						subgroups: flags&2 != 0, fused: flags&4 != 0, paired: flags&12 == 12, integer: flags&17 == 16,
					}
					if w.fused && tokens <= 2 {
						w.blocks = a.Limits.SharedBytes / 4 / ruleBytes / tokens // the most that a chain takes
					}
					for _, s := range h.matvecShapes(w) {
						if !h.fitsMatvec(w, s) {
							t.Errorf("%s: %v does not fit %+v", a.Name, s, w)
						}
					}
				}
			}
		}
	}
}

func TestTheDefaultMatvecShapeFillsALargeCard(t *testing.T) {
	h := hardware{Adapter: described("hopper")}
	for _, size := range [][2]int{{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {2048, 2048}} {
		s := h.matvecShapes(matvecWork{tokens: 1, n: size[0], k: size[1], run: chunk, subgroups: true, fused: true, paired: true})[0]
		if groups := codec.CeilDiv(size[0], s.teams*s.rows); groups < h.Cores || s.lanes < 32 {
			t.Errorf("%v takes %d workgroups of %v", size, groups, s)
		}
	}
}
