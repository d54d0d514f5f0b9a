package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// channelsLast is the order in which kernels take the axes of images and of filters.
func channelsLast() []int { return []int{0, 2, 3, 1} }

func spatial(x *value) []int { return identity(x.rank())[x.axis(1)+1:] }

// image gives a 1-D signal or filter a height of 1.
func (l *lowering) image(x *value) *value {
	if x.rank() != 3 && x.rank() != 4 {
		failf("it takes 1-D or 2-D data with batch and channel axes, not the shape %v", x.shape)
	}
	return l.reshape(x, slices.Insert(slices.Clone(x.shape), 2, slices.Repeat([]int{1}, 4-x.rank())...))
}

// unlike undoes image for a result computed from x.
func (l *lowering) unlike(x, y *value) *value {
	return l.reshape(y, slices.Delete(slices.Clone(y.shape), 2, 6-x.rank()))
}

// window reads the attributes of a window over x, whose size may be known from its weights.
func (l *lowering) window(x *value, size []int) (w ir.Window) {
	dims, lengths := x.rank()-2, l.image(x).shape[2:]
	ones := slices.Repeat([]int{1}, dims)
	given, strides, dilations, pads := attr(l, "kernel_shape", size), attr(l, "strides", ones), attr(l, "dilations", ones), attr(l, "pads", make([]int, 2*dims))
	if len(given) != dims || len(strides) != dims || len(dilations) != dims || len(pads) != 2*dims ||
		size != nil && !slices.Equal(given, size) || slices.Min(slices.Concat(given, strides, dilations)) < 1 {
		failf("the kernel %v, strides %v, dilations %v and pads %v do not fit the shape %v", given, strides, dilations, pads, x.shape)
	}
	w = ir.Window{Size: [2]int{1, 1}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}}
	for i := range dims {
		axis := i + 2 - dims
		w.Size[axis], w.Stride[axis], w.Dilation[axis] = given[i], strides[i], dilations[i]
		total := max((codec.CeilDiv(lengths[axis], strides[i])-1)*strides[i]+(given[i]-1)*dilations[i]+1-lengths[axis], 0)
		switch mode := attr(l, "auto_pad", "NOTSET"); mode {
		case "NOTSET", "":
			w.Before[axis], w.After[axis] = pads[i], pads[dims+i]
		case "SAME_UPPER":
			w.Before[axis], w.After[axis] = total/2, total-total/2
		case "SAME_LOWER":
			w.Before[axis], w.After[axis] = total-total/2, total/2
		case "VALID":
		default:
			failf("auto_pad cannot be %q", mode)
		}
	}
	return w
}

// conv takes a bias that may be nil.
func (l *lowering) conv(signal, filters, bias *value) *value {
	x, w, groups := l.image(signal), l.image(filters), attr(l, "group", 1)
	if signal.rank() != filters.rank() || groups < 1 || x.shape[1] != w.shape[1]*groups || w.shape[0]%groups != 0 {
		failf("an input of shape %v does not fit weights of %v in %d groups", signal.shape, filters.shape, groups)
	}
	window := l.window(signal, filters.shape[2:])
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
	if y = transposed(l.reshape(y, append(places, outputs)), inverse(channelsLast())...); bias != nil {
		return l.arithmetic(ir.Plus, y, l.along(bias, 1, 4))
	}
	return y
}

// poolWindow returns the window as it is written, and with the padding that ceil_mode adds.
func (l *lowering) poolWindow(x *value) (written, w ir.Window) {
	written = l.window(x, nil)
	if w = written; l.flag("ceil_mode") {
		for axis, length := range l.image(x).shape[2:] {
			reach := (w.Size[axis]-1)*w.Dilation[axis] + 1
			last := codec.CeilDiv(max(length+w.Before[axis]+w.After[axis]-reach, 0), w.Stride[axis]) * w.Stride[axis]
			if last >= length+w.Before[axis] { // no window may start in the padding at the end
				last -= w.Stride[axis]
			}
			w.After[axis] = max(last+reach-length-w.Before[axis], 0)
		}
	}
	return written, w
}

func (l *lowering) pool(x *value, w ir.Window, r ir.Reduction) *value {
	return held(x.elem, l.emit(ir.Pool{Window: w, Reduction: r}, l.laid(l.image(x), channelsLast())), channelsLast())
}

func lowerMaxPool(l *lowering) *value {
	x := l.in(0)
	_, w := l.poolWindow(x)
	attr(l, "storage_order", 0) // it concerns only the indices
	if !x.elem.IsFloat() {
		return l.cast(l.unlike(x, l.pool(l.cast(x, network.F32), w, ir.Greatest)), x.elem)
	}
	return l.unlike(x, l.pool(x, w, ir.Greatest))
}

func lowerAveragePool(l *lowering) *value {
	x, padded := l.in(0), l.flag("count_include_pad")
	written, w := l.poolWindow(x)
	sums := l.pool(x, w, ir.Sum)
	operands := []*value{sums}
	for axis, length := range l.image(x).shape[2:] {
		lo, hi, counts := 0, length, make([]float32, sums.shape[2+axis])
		if padded {
			lo, hi = -written.Before[axis], length+written.After[axis]
		}
		for place := range counts {
			for tap := range w.Size[axis] {
				if at := place*w.Stride[axis] + tap*w.Dilation[axis] - w.Before[axis]; at >= lo && at < hi {
					counts[place]++
				}
			}
		}
		operands = append(operands, l.along(l.floats(counts, len(counts)), 2+axis, 4))
	}
	return l.unlike(x, l.apply(x.elem, ir.Arg(0).Div(ir.Arg(1).Mul(ir.Arg(2))), operands...))
}
