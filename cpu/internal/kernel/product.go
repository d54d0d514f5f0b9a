package kernel

import (
	"encoding/binary"

	"github.com/vkquant/vkquant/tensor"
)

// Each product here is written float32(a*b), which stops the compiler from fusing it in one place and not in another.

func gemmNarrow(c []Vector, w []byte, affines []Affine, x, _ []byte, xStride int, walk Walk) {
	n := int(walk.Stretch)
	for t := range c {
		for i := range affines {
			narrowStretch(&c[t], w[i*n*Lanes:], &affines[i], x[t*xStride+i*(n+Trailer):], walk)
		}
	}
}

func narrowStretch(c *Vector, w []byte, a *Affine, record []byte, walk Walk) {
	// One 64-bit product serves two rows, in its halves.
	const lowBytes = 0xFF_000000FF
	var sums [Lanes / 2]int64
	for quad := range int(walk.Stretch) / 4 {
		line, x := (*[Line]byte)(w[quad*Line:]), (*[4]byte)(record[4*quad:])
		x0, x1, x2, x3 := int64(int8(x[0])), int64(int8(x[1])), int64(int8(x[2])), int64(int8(x[3]))
		for i := range sums {
			u := int64(binary.LittleEndian.Uint64(line[8*i:]))
			sums[i] += u&lowBytes*x0 + u>>8&lowBytes*x1 + u>>16&lowBytes*x2 + u>>24&lowBytes*x3
		}
	}
	xScale, xSum := getFloat(record[walk.Stretch:]), getFloat(record[walk.Stretch+4:])
	for lane := range c {
		pair := sums[lane/2]
		if lane%2 == 1 {
			pair = (pair - int64(int32(pair))) >> 32
		}
		if total := float32(int32(pair)); hasOffsets(walk) {
			c[lane] += withOffset(total, a[0][lane], a[1][lane], xScale, xSum)
		} else {
			c[lane] += float32((total - float32(a[1][lane]*xSum)) * float32(a[0][lane]*xScale))
		}
	}
}

func hasOffsets(walk Walk) bool { return tensor.Shift(walk.Shift) == tensor.Offset }

func withOffset(total, scale, offset, xScale, xSum float32) float32 {
	return float32((float32(total*scale) + float32(offset*xSum)) * xScale)
}

func gemmWide(c []Vector, w []int16, affines []Affine, x, _ []byte, xStride int, walk Walk) {
	n := int(walk.Stretch)
	for t := range c {
		for i := range affines {
			record, a := x[t*xStride+i*(2*n+Trailer):], &affines[i]
			var sums [Lanes]int32
			for pair := range n / 2 {
				line, both := (*[2 * Lanes]int16)(w[(i*n+2*pair)*Lanes:]), binary.LittleEndian.Uint32(record[4*pair:])
				x0, x1 := int32(int16(both)), int32(both)>>16
				for lane := range sums {
					sums[lane] += int32(line[2*lane])*x0 + int32(line[2*lane+1])*x1
				}
			}
			xScale, xSum := getFloat(record[2*n:]), getFloat(record[2*n+4:])
			for lane, total := range sums {
				if hasOffsets(walk) {
					c[t][lane] += withOffset(float32(total), a[0][lane], a[1][lane], xScale, xSum)
				} else {
					c[t][lane] += float32(float32(total) * float32(a[0][lane]*xScale))
				}
			}
		}
	}
}

func matVecInt(code tensor.DType) func(c *Vector, w, scales, zeros, x []byte, walk Walk) {
	bits := code.Bits()
	return func(c *Vector, w, scales, zeros, x []byte, walk Walk) {
		var a Affine
		var tile [BlockCodes]byte
		*c = Vector{}
		n, block := int(walk.Stretch), tile[:]
		for i := range len(x) / (n + Trailer) {
			if i%walk.Group == 0 {
				readAffine(&a, scales, zeros, i/walk.Group, walk)
			}
			switch packed := w[i*n/Block*bits*Line:]; {
			case i*n%Block != 0:
			case code == tensor.Int8:
				block = packed
			case code == tensor.NL4:
				unpackNL4(tile[:], packed)
			default:
				unpack(bits, tile[:], packed)
			}
			narrowStretch(c, block[i*n%Block*Lanes:], &a, x[i*(n+Trailer):], walk)
		}
	}
}

func gemmFloat(c, w, x []float32, wScale *Vector, xScales []float32, _ []byte, tokens, k, cStride, wStride, xStride, scaleStride int) {
	for t := range tokens {
		var sums Vector
		accumulate(&sums, w, x[t*xStride:][:k], wStride)
		addScaled((*Vector)(c[t*cStride:]), &sums, wScale, xScales[t*scaleStride])
	}
}

// accumulate takes eight lanes at a time, so that their sums stay in registers.
func accumulate(sums *Vector, w, x []float32, wStride int) {
	for lane := 0; lane < Lanes; lane += 8 {
		s := (*[8]float32)(sums[lane:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for i, v := range x {
			col := (*[8]float32)(w[i*wStride+lane:])
			s0, s1, s2, s3 = s0+float32(col[0]*v), s1+float32(col[1]*v), s2+float32(col[2]*v), s3+float32(col[3]*v)
			s4, s5, s6, s7 = s4+float32(col[4]*v), s5+float32(col[5]*v), s6+float32(col[6]*v), s7+float32(col[7]*v)
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
}

func addScaled(c, sums, wScale *Vector, xScale float32) {
	for lane, total := range sums {
		c[lane] += float32(total * float32(wScale[lane]*xScale))
	}
}

func matVecFloat(code tensor.DType, c *Vector, w []byte, x []float32, a *Affine, xScale float32) {
	var sums Vector
	var tile [BlockCodes]float32
	for lo := 0; lo < len(x); lo += Block {
		part := x[lo:min(lo+Block, len(x))]
		if src := w[lo*Lanes*code.Bits()/8:]; code == tensor.Int8 {
			toFloat(tile[:], src[:len(part)*Lanes], a)
		} else {
			decode(code, tile[:], src, 1, len(part)*Lanes, 0, 0)
		}
		accumulate(&sums, tile[:], part, Lanes)
	}
	addScaled(c, &sums, &a[0], xScale)
}

func matVecOffsets(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32) {
	var tile [BlockCodes]float32
	for p, w := range [2][]byte{w0, w1} {
		var sums Vector
		for lo := 0; lo < len(x); lo += Block {
			part := x[lo:min(lo+Block, len(x))]
			toValues(tile[:], w[lo*Lanes:][:len(part)*Lanes], &affines[p])
			accumulate(&sums, tile[:], part, Lanes)
		}
		for lane, total := range sums {
			c[p][lane] += float32(total * xScale)
		}
	}
}

func finish(dst, residual []float32, c []Vector, bias *Vector, stride int) {
	FinishPart(dst, residual, c, bias[:], stride)
}

// FinishPart is Finish for the last panel of a matrix, which has as many rows as bias.
func FinishPart(dst, residual []float32, c []Vector, bias []float32, stride int) {
	for t := range c {
		for lane, b := range bias {
			y := c[t][lane] + b
			if len(residual) > 0 {
				y += residual[t*stride+lane]
			}
			dst[t*stride+lane] = y
		}
	}
}
