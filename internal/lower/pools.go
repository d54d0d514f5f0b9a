package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// poolSlides returns the window as it is written, and with the padding that ceil_mode adds.
func (l *lowering) poolSlides(x *value) (written, slides []slide) {
	written = l.slides(x, nil)
	if slides = slices.Clone(written); !l.flag("ceil_mode") {
		return written, slides
	}
	for i, s := range written {
		length := x.shape[2+i]
		if room := length + s.before + s.after - s.reach(); room > -s.stride {
			last := codec.RoundUp(room, s.stride)
			if last >= length+s.before { // no window may start in the padding at the end
				last -= s.stride
			}
			slides[i].after = max(last+s.reach()-length-s.before, 0)
		}
	}
	return written, slides
}

// pool reduces over x's spatial axes. Kernels take two of them, and more go one at a time.
func (l *lowering) pool(x *value, slides []slide, r ir.Reduction) *value {
	if len(slides) <= 2 {
		return l.unlike(x, held(x.elem, l.emit(ir.Pool{Window: window(slides...), Reduction: r}, l.laid(l.image(x), channelsLast())), channelsLast()))
	}
	for i, s := range slides {
		x = l.poolAlong(x, 2+i, s, r)
	}
	return x
}

func (l *lowering) poolAlong(x *value, axis int, s slide, r ir.Reduction) *value {
	at, sizes := slices.Index(x.order, axis), l.laid(x, x.order).Type.Sizes()
	n := l.emit(ir.Pool{Window: window(s), Reduction: r}, l.view(l.laid(x, x.order), ir.Count(sizes[:at]), 1, sizes[at], ir.Count(sizes[at+1:])))
	sizes[at] = n.Type.Sizes()[2]
	return held(x.elem, l.view(n, sizes...), x.order)
}

func lowerMaxPool(l *lowering) []*value {
	x, byColumns := l.in(0), l.flag("storage_order")
	_, slides := l.poolSlides(x)
	floats := l.cast(x, network.F32)
	greatest := l.pool(floats, slides, ir.Greatest)
	y := &value{elem: x.elem, shape: greatest.shape, node: greatest.node, order: greatest.order}
	if !x.elem.IsFloat() {
		y = l.apply(x.elem, ir.Arg(0), greatest)
	} else if x.grid != nil {
		y.grid = &grid{x.grid.encode, greatest}
	}
	if !l.wants(1) {
		return []*value{y}
	}
	return []*value{y, l.unlike(x, l.places(l.image(floats), l.image(greatest), window(slides...), byColumns))}
}

// places returns the first place in x, counted over all its axes, where each window has its greatest value.
func (l *lowering) places(x, greatest *value, w ir.Window, byColumns bool) *value {
	if ir.Count(x.shape) > exactIntegers {
		failf("it cannot index more than 2²⁴ places, as %v has", x.shape)
	}
	never := float32(math.Inf(1))
	patches := func(v *value) *value { // the taps are the last axis
		return held(network.F32, l.emit(ir.Unfold{Window: w, Fill: never}, l.laid(v, channelsLast())), []int{0, 2, 3, 4, 1})
	}
	numbers := l.reshape(l.cast(l.indices(ir.Count(x.shape), 0, 1), network.F32), x.shape)
	matches := l.apply(network.F32, ir.Arg(0).Do(ir.Equal, ir.Arg(1)).Do(ir.Choose, ir.Arg(2), ir.Num(never)),
		patches(x), l.reshape(greatest, append(slices.Clone(greatest.shape), 1)), patches(numbers))
	first, place := l.reshape(l.reduce(ir.Least, matches, []int{4}), greatest.shape), ir.Arg(0)
	if byColumns {
		height, width := ir.Num(float32(x.shape[2])), ir.Num(float32(x.shape[3]))
		line := place.Div(width).Do(ir.Floor)
		top := line.Div(height).Do(ir.Floor).Mul(height)
		place = top.Mul(width).Add(place.Sub(line.Mul(width)).Mul(height)).Add(line.Sub(top))
	}
	return l.apply(network.Int64, place, first)
}

func lowerAveragePool(l *lowering) *value {
	x, padded := l.in(0), l.flag("count_include_pad")
	written, slides := l.poolSlides(x)
	sums, count := l.pool(x, slides, ir.Sum), l.floats([]float32{1})
	for i, s := range written {
		lo, hi, taps := s.before, s.before+x.shape[2+i], make([]float32, listable(sums.shape[2+i]))
		if padded {
			lo, hi = 0, hi+s.after
		}
		for place := range taps {
			below := func(end int) int { return min(codec.CeilDiv(max(end-place*s.stride, 0), s.dilation), s.size) }
			taps[place] = float32(below(hi) - below(lo))
		}
		count = l.arithmetic(ir.Product, count, l.along(l.floats(taps, len(taps)), 2+i, x.rank()))
	}
	return l.apply(x.elem, ir.Arg(0).Div(ir.Arg(1)), sums, count)
}

func lowerLpPool(l *lowering) *value {
	_, slides := l.poolSlides(l.in(0))
	return l.norm(l.in(0), attr(l, "p", 2), func(powers *value) *value { return l.pool(powers, slides, ir.Sum) })
}

func lowerGlobalLpPool(l *lowering) *value {
	return l.norm(l.in(0), attr(l, "p", 2), func(powers *value) *value { return l.reduce(ir.Sum, powers, spatial(powers)) })
}
