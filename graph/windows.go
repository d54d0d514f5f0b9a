package graph

import (
	"cmp"
	"slices"
)

// ConvOptions shapes a [Builder.Conv]. Each list has one entry for each spatial axis, or one for all.
type ConvOptions struct {
	// Stride and Dilation default to 1. Padding adds zeros on both sides.
	Stride, Padding, Dilation []int
	// Groups is the number of equal parts of the channels that are convolved separately. The default is 1.
	Groups int
}

// PoolOptions shapes a pooling window. Each list has one entry for each spatial axis, or one for all.
type PoolOptions struct {
	// Size is required. Stride defaults to Size. Padding, on both sides, is less than Size.
	Size, Stride, Padding []int
}

// Conv convolves images [batch, channels, height, width] with filters w [outputs, channels/groups, height, width],
// and adds a bias. With one axis fewer in both, it convolves signals.
func (b *Builder) Conv(name string, x, w, bias Value, opts ConvOptions) Value {
	return b.add(name, "Conv", func(s *step) *value {
		images, groups := s.images(x), cmp.Or(opts.Groups, 1)
		filters := s.floats(w).ofRank(len(images.shape))
		if groups < 1 || filters.fixed(0)%groups != 0 || !agree(images.dim(1), Size(filters.fixed(1)*groups)) {
			failf("%v does not fit the filters %v in %d groups", images, filters, groups)
		}
		var size []int
		for axis := 2; axis < len(filters.shape); axis++ {
			size = append(size, filters.fixed(axis))
		}
		dilation := images.perAxis("dilation", opts.Dilation, 1)
		a, shape := images.slide(size, opts.Stride, opts.Padding, dilation)
		a["dilations"], a["group"], shape[1] = dilation, groups, filters.dim(0)
		return s.op("Conv", a, images, filters, s.bias(bias, shape[1])).shaped(shape...)
	})
}

// MaxPool gives the greatest value of each window of images or signals.
func (b *Builder) MaxPool(name string, x Value, opts PoolOptions) Value {
	return b.add(name, "MaxPool", func(s *step) *value {
		a, shape := s.images(x).pool(opts)
		return s.op("MaxPool", a, x.v).shaped(shape...)
	})
}

// AveragePool gives the mean of each window of images or signals. Padding counts as zeros.
func (b *Builder) AveragePool(name string, x Value, opts PoolOptions) Value {
	return b.add(name, "AveragePool", func(s *step) *value {
		a, shape := s.images(x).pool(opts)
		a["count_include_pad"] = 1
		return s.op("AveragePool", a, x.v).shaped(shape...)
	})
}

func (s *step) images(x Value) *value {
	if rank := len(s.floats(x).shape); rank != 3 && rank != 4 {
		failf("%v must have a batch, channels and one or two more axes", x.v)
	}
	return x.v
}

// perAxis returns a setting for each spatial axis. The least that it may be is also the default.
func (v *value) perAxis(what string, list []int, least int) []int {
	axes := len(v.shape) - 2
	if len(list) == 0 {
		list = []int{least}
	}
	if len(list) != 1 && len(list) != axes || slices.Min(list) < least {
		failf("the %s %v must be %d or more, for all %d spatial axes or for each", what, list, least, axes)
	}
	return slices.Repeat(list, axes/len(list))
}

func (v *value) pool(opts PoolOptions) (attrs, []Dim) {
	if len(opts.Size) == 0 {
		failf("it needs the Size of its window")
	}
	if len(opts.Stride) == 0 {
		opts.Stride = opts.Size
	}
	size := v.perAxis("size", opts.Size, 1)
	for i, padding := range v.perAxis("padding", opts.Padding, 0) {
		if padding >= size[i] {
			failf("the padding %v must be less than the size %v", opts.Padding, opts.Size)
		}
	}
	return v.slide(size, opts.Stride, opts.Padding, v.perAxis("dilation", nil, 1))
}

// slide returns the attributes of a window, and v's shape with the number of its places on each spatial axis.
func (v *value) slide(size, stride, padding, dilation []int) (attrs, []Dim) {
	stride, padding = v.perAxis("stride", stride, 1), v.perAxis("padding", padding, 0)
	shape := slices.Clone(v.shape)
	for i, d := range v.shape[2:] {
		switch gain := 2*padding[i] - (size[i]-1)*dilation[i]; {
		case gain == 0 && stride[i] == 1:
		case d.Size() == 0:
			shape[2+i] = Dim{}
		case d.Size()+gain < 1:
			failf("a window of %v does not fit in %v", size, v)
		default:
			shape[2+i] = Size((d.Size()+gain-1)/stride[i] + 1)
		}
	}
	return attrs{"kernel_shape": size, "strides": stride, "pads": slices.Repeat(padding, 2)}, shape
}
