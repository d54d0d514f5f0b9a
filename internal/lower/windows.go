package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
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

// slide is how a window moves along one axis.
type slide struct{ size, stride, dilation, before, after int }

// reach is the length that the window spans.
func (s slide) reach() int { return (s.size-1)*s.dilation + 1 }

// share splits padding between the ends. Under SAME_UPPER the odd one goes after.
func (s *slide) share(total int, mode string) {
	total = max(total, 0)
	if s.before, s.after = total/2, total-total/2; mode != "SAME_UPPER" {
		s.before, s.after = s.after, s.before
	}
}

// window joins the slides of the rows and the columns, or of the columns alone.
func window(slides ...slide) (w ir.Window) {
	for axis, s := range append([]slide{{1, 1, 1, 0, 0}}, slides...)[len(slides)-1:] {
		w.Size[axis], w.Stride[axis], w.Dilation[axis], w.Before[axis], w.After[axis] = s.size, s.stride, s.dilation, s.before, s.after
	}
	return w
}

// padding returns auto_pad, and whether that keeps an image's size.
func (l *lowering) padding() (mode string, same bool) {
	mode = attr(l, "auto_pad", "NOTSET")
	if same = mode == "SAME_UPPER" || mode == "SAME_LOWER"; !same && mode != "VALID" && mode != "NOTSET" && mode != "" {
		failf("auto_pad cannot be %q", mode)
	}
	return mode, same
}

// slides reads the attributes of a window over x's spatial axes, whose size may be known from its weights.
func (l *lowering) slides(x *value, size []int) []slide {
	dims := len(spatial(x))
	ones := slices.Repeat([]int{1}, dims)
	given, strides, dilations, pads := attr(l, "kernel_shape", size), attr(l, "strides", ones), attr(l, "dilations", ones), attr(l, "pads", make([]int, 2*dims))
	steps := slices.Concat(given, strides, dilations)
	if dims == 0 || len(given) != dims || len(strides) != dims || len(dilations) != dims || len(pads) != 2*dims ||
		size != nil && !slices.Equal(given, size) || slices.Min(steps) < 1 || slices.Min(pads) < 0 || slices.Max(append(steps, pads...)) > maxList {
		failf("the kernel %v, strides %v, dilations %v and pads %v do not fit the shape %v", given, strides, dilations, pads, x.shape)
	}
	slides := make([]slide, dims)
	for i, length := range x.shape[2:] {
		s := slide{given[i], strides[i], dilations[i], pads[i], pads[dims+i]}
		if mode, same := l.padding(); same {
			s.share((codec.CeilDiv(length, s.stride)-1)*s.stride+s.reach()-length, mode)
		} else if mode == "VALID" {
			s.before, s.after = 0, 0
		}
		slides[i] = s
	}
	return slides
}
