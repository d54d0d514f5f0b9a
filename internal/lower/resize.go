package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// stretch is how a Resize changes one axis. The scale need not give a whole length, and crop is the region of interest.
type stretch struct {
	axis, from, to int
	scale          float64
	crop           [2]float64
}

// lowerResize works an axis at a time, with places and weights that the host computes.
func lowerResize(l *lowering) *value {
	x := l.in(0)
	mapping, rounding := "asymmetric", "floor"
	if l.net.Opset > 10 {
		mapping, rounding = attr(l, "coordinate_transformation_mode", "half_pixel"), attr(l, "nearest_mode", "round_prefer_floor")
	}
	mode, fill, cubic := attr(l, "mode", "nearest"), l.float("extrapolation_value", 0), float64(l.float("cubic_coeff_a", -0.75))
	smooths, excludes := l.flag("antialias"), l.flag("exclude_outside")
	y, outside := l.cast(x, network.F32), l.floats([]float32{0})
	for _, s := range l.stretches(x, mapping == "tf_crop_and_resize") {
		places, beyond := make([]float64, listable(s.to)), make([]float32, s.to)
		for i := range places {
			if places[i] = s.source(mapping, float64(i)); mapping == "tf_crop_and_resize" && (places[i] < 0 || places[i] > float64(s.from-1)) {
				places[i], beyond[i] = 0, 1
			}
		}
		if mapping == "tf_crop_and_resize" {
			outside = l.arithmetic(ir.Greater, outside, l.along(l.floats(beyond, s.to), s.axis, x.rank()))
		} else if s.scale == 1 && s.to == s.from && mapping != "tf_half_pixel_for_nn" {
			continue
		}
		width := 1.0 // by which the filter widens
		if smooths {
			width = max(1/s.scale, 1)
		}
		switch mode {
		case "nearest":
			if l.net.Opset == 10 { // it names no rounding, and this is onnxruntime's
				rounding = map[bool]string{false: "floor", true: "ceil"}[s.scale < 1]
			}
			y = l.takeClamped(y, s.axis, places, rounder(rounding))
		case "linear":
			y = l.filter(y, s.axis, places, width, excludes, func(d float64) float64 { return max(1-d/width, 0) })
		case "cubic":
			y = l.filter(y, s.axis, places, 2*width, excludes, func(d float64) float64 { return keys(d/width, cubic) })
		default:
			failf("the mode %q does not exist", mode)
		}
	}
	if outside.rank() > 0 {
		y = l.apply(network.F32, ir.Arg(1).Do(ir.Choose, ir.Num(fill), ir.Arg(0)), y, outside)
	}
	if !x.elem.IsFloat() && mode != "nearest" {
		failf("the mode %s takes only floats", mode)
	}
	return l.cast(y, x.elem)
}

// stretches reads the scales or the sizes, and the region of interest if it counts.
func (l *lowering) stretches(x *value, crops bool) []stretch {
	given := func(i int) []float32 {
		if v := l.optional(i); v != nil {
			return l.numbers(v)
		}
		return nil
	}
	axes, policy := distinct(attr(l, "axes", identity(x.rank())), x.rank()), attr(l, "keep_aspect_ratio_policy", "stretch")
	scales, sizes, region := given(2), given(3), slices.Concat(make([]float32, len(axes)), slices.Repeat([]float32{1}, len(axes)))
	if l.net.Opset == 10 {
		scales = given(1)
	} else if crops {
		region = given(1)
	}
	numbers := slices.Concat(scales, sizes)
	if x.node == nil || len(scales)*len(sizes) != 0 || len(numbers) != len(axes) || len(region) != 2*len(axes) ||
		slices.ContainsFunc(numbers, func(v float32) bool { return !(v > 0 && v <= exactIntegers) }) {
		failf("the scales %v, sizes %v and region %v do not fit the axes %v of %v", scales, sizes, region, axes, x.shape)
	}
	list, ratios := make([]stretch, len(axes)), make([]float64, len(axes))
	for i, axis := range axes {
		ratios[i] = float64(numbers[i]) / float64(x.shape[axis])
	}
	for i, axis := range axes {
		s := stretch{axis, x.shape[axis], int(numbers[i]), ratios[i], [2]float64{float64(region[i]), float64(region[len(axes)+i])}}
		switch {
		case len(scales) > 0:
			s.scale, s.to = float64(scales[i]), int(scales[i]*float32(s.from))
		case policy == "not_larger", policy == "not_smaller":
			if s.scale = slices.Min(ratios); policy == "not_smaller" {
				s.scale = slices.Max(ratios)
			}
			s.to = int(s.scale*float64(s.from) + 0.5)
		case policy != "stretch":
			failf("keep_aspect_ratio_policy cannot be %q", policy)
		}
		list[i] = s
	}
	return list
}

// source returns the place in the input that a place in the output stands for.
func (s stretch) source(mapping string, at float64) float64 {
	from, to := float64(s.from), float64(s.to)
	switch mapping {
	case "half_pixel":
		return (at+0.5)/s.scale - 0.5
	case "half_pixel_symmetric":
		return from/2*(1-to/(s.scale*from)) + (at+0.5)/s.scale - 0.5
	case "pytorch_half_pixel":
		if s.to == 1 {
			return 0
		}
		return (at+0.5)/s.scale - 0.5
	case "tf_half_pixel_for_nn":
		return (at + 0.5) / s.scale
	case "asymmetric":
		return at / s.scale
	case "align_corners":
		return at * (from - 1) / max(to-1, 1)
	case "tf_crop_and_resize":
		if s.to == 1 {
			return (s.crop[0] + s.crop[1]) / 2 * (from - 1)
		}
		return s.crop[0]*(from-1) + at*(s.crop[1]-s.crop[0])*(from-1)/(to-1)
	}
	failf("coordinate_transformation_mode cannot be %q", mapping)
	return 0
}

// rounder rounds in f32 first, so that a place that should be whole or a half is.
func rounder(name string) func(float64) float64 {
	round := map[string]func(float64) float64{
		"floor": math.Floor, "ceil": math.Ceil,
		"round_prefer_floor": func(at float64) float64 { return math.Ceil(at - 0.5) },
		"round_prefer_ceil":  func(at float64) float64 { return math.Floor(at + 0.5) },
	}[name]
	if round == nil {
		failf("nearest_mode cannot be %q", name)
	}
	return func(at float64) float64 { return round(float64(float32(at))) }
}

// keys is the cubic convolution kernel, at a distance.
func keys(d, a float64) float64 {
	switch {
	case d <= 1:
		return ((a+2)*d-(a+3))*d*d + 1
	case d < 2:
		return a * (((d-5)*d+8)*d - 4)
	}
	return 0
}

// takeClamped takes the index that each place leads to, or the edge if that is beyond it.
func (l *lowering) takeClamped(x *value, axis int, places []float64, index func(place float64) float64) *value {
	indices := make([]int, len(places))
	for i, at := range places {
		indices[i] = int(min(max(index(at), 0), float64(x.shape[axis]-1)))
	}
	return l.take(x, axis, l.integers(network.Int64, indices, len(indices)))
}

// filter gives the weighted mean of what lies within a radius of each place. If it excludes, what is beyond the edge weighs nothing.
func (l *lowering) filter(x *value, axis int, places []float64, radius float64, excludes bool, weigh func(distance float64) float64) (y *value) {
	const most = 256
	if radius > most {
		failf("it cannot filter over more than %d pixels", 2*most)
	}
	reach := int(math.Ceil(radius))
	index := func(tap int) func(float64) float64 {
		return func(at float64) float64 { return math.Floor(at) + float64(tap+1-reach) }
	}
	weights := make([][]float32, 2*reach)
	for _, at := range places {
		row, total := make([]float64, len(weights)), 0.0
		for tap := range row {
			if i := index(tap)(at); !excludes || i >= 0 && i < float64(x.shape[axis]) {
				row[tap] = weigh(math.Abs(i - at))
			}
			total += row[tap]
		}
		for tap, w := range row {
			weights[tap] = append(weights[tap], float32(w/total))
		}
	}
	y = l.floats([]float32{0})
	for tap, w := range weights {
		y = l.apply(network.F32, ir.Arg(0).Add(ir.Arg(1).Mul(ir.Arg(2))), y, l.takeClamped(x, axis, places, index(tap)), l.along(l.floats(w, len(w)), axis, x.rank()))
	}
	return y
}
