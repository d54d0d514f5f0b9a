package lower

import (
	"github.com/vkquant/vkquant/internal/ir"
)

// conv takes a bias that may be nil.
func (l *lowering) conv(signal, filters, bias *value) *value {
	x, w, groups := l.image(signal), l.image(filters), attr(l, "group", 1)
	if signal.rank() != filters.rank() || groups < 1 || groups > x.shape[1] || x.shape[1] != w.shape[1]*groups || w.shape[0]%groups != 0 {
		failf("an input of shape %v does not fit weights of %v in %d groups", signal.shape, filters.shape, groups)
	}
	window := window(l.slides(signal, filters.shape[2:])...)
	if !w.isConstant() || !x.elem.IsFloat() {
		return l.unlike(signal, l.convByPatches(x, w, bias, window, groups))
	}
	weights := l.weights(filters, toEnd(1, filters.rank())...)
	inputs := []*ir.Node{l.factor(x, channelsLast(), weights), weights}
	if bias != nil {
		inputs = append(inputs, l.plain(bias))
	}
	return l.unlike(signal, held(x.elem, l.emit(ir.Conv{Window: window, Groups: groups, Bias: bias != nil}, inputs...), channelsLast()))
}

// convByPatches serves weights that change between runs, and exact integer sums.
func (l *lowering) convByPatches(x, w, bias *value, window ir.Window, groups int) *value {
	patches := l.emit(ir.Unfold{Window: window}, l.laid(x, channelsLast()))
	places, outputs, channels, taps := patches.Type.Sizes()[:3:3], w.shape[0], w.shape[1], window.Taps()
	rows, filters := ir.Count(places), l.laid(w, channelsLast())
	var y *value
	if groups == 1 && x.elem.IsFloat() {
		y, bias = l.linear(l.shaped(x.elem, patches, append(places, taps*channels)...), l.shaped(w.elem, filters, outputs, taps*channels), bias), nil
	} else {
		byGroup := l.reshape(transposed(l.shaped(x.elem, patches, rows, taps, groups, channels), 2, 0, 1, 3), []int{groups, rows, taps * channels})
		y = transposed(l.matMul(byGroup, transposed(l.shaped(w.elem, filters, groups, outputs/groups, taps*channels), 0, 2, 1)), 1, 0, 2)
	}
	return l.biased(transposed(l.reshape(y, append(places, outputs)), inverse(channelsLast())...), bias)
}

// biased adds a bias, if there is one, to the channels of images.
func (l *lowering) biased(y, bias *value) *value {
	if bias == nil {
		return y
	}
	return l.arithmetic(ir.Plus, y, l.reshape(bias, []int{y.shape[1], 1, 1}))
}

// lowerConvTranspose makes a patch of each pixel, sums the patches, and then cuts the padding off.
func lowerConvTranspose(l *lowering) *value {
	signal, filters, groups := l.in(0), l.in(1), attr(l, "group", 1)
	x, w := l.image(signal), l.image(filters)
	slides := l.slides(signal, filters.shape[2:])
	extra, sizes := attr(l, "output_padding", make([]int, len(slides))), attr[[]int](l, "output_shape", nil)
	if groups < 1 || x.shape[1] != w.shape[0] || w.shape[0]%groups != 0 || len(extra) != len(slides) || sizes != nil && len(sizes) != len(slides) {
		failf("an input of shape %v does not fit weights of %v in %d groups, output_padding %v and output_shape %v", signal.shape, filters.shape, groups, extra, sizes)
	}
	unpadded := window(slides...)
	unpadded.Before, unpadded.After = [2]int{}, [2]int{}
	full := func(axis int) int {
		return (x.shape[2+axis]-1)*unpadded.Stride[axis] + (unpadded.Size[axis]-1)*unpadded.Dilation[axis] + 1
	}
	channels, outputs, taps, pixels := w.shape[0]/groups, w.shape[1], unpadded.Taps(), x.shape[0]*x.shape[2]*x.shape[3]
	rows := transposed(l.reshape(transposed(x, channelsLast()...), []int{pixels, groups, channels}), 1, 0, 2)
	products := l.matMul(rows, l.reshape(transposed(w, channelsLast()...), []int{groups, channels, taps * outputs}))
	patches := l.reshape(transposed(l.reshape(products, []int{groups, pixels, taps, outputs}), 1, 2, 0, 3), []int{x.shape[0], x.shape[2], x.shape[3], taps, groups * outputs})
	y := held(x.elem, l.emit(ir.Fold{Window: unpadded, Height: full(0), Width: full(1)}, l.plain(patches)), channelsLast())
	y = l.rearranged(y, 0, func(axes []ir.Axis) {
		for i, s := range slides {
			a := &axes[4-len(slides)+i]
			mode, same := l.padding()
			length := a.Size + listable(extra[i])
			switch {
			case sizes != nil:
				a.Size = listable(sizes[i])
			case same:
				a.Size = signal.shape[2+i] * s.stride
			default:
				a.Size = length - s.before - s.after
			}
			if same || sizes != nil {
				s.share(length-a.Size, mode)
			}
			a.Start = s.before
		}
	})
	return l.unlike(signal, l.biased(y, l.optional(2)))
}
