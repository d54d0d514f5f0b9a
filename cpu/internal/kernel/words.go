package kernel

import (
	"math"

	"github.com/vkquant/vkquant/internal/codec"
)

// A word is an int16 code less its zero point. A panel of words holds pairs of columns, as Widen makes them.

// TilePoints is the number of pixels in a tile of 4 × 4, which gives 2 × 2 outputs of a 3 × 3 filter.
const TilePoints = 16

// ints returns the int32 that f32 memory holds.
func ints(x []float32) []int32 { return codec.View[int32](codec.Bytes(x)) }

func encodeSteps(dst []byte, x []float32, scale, zero, lo, hi float32) {
	for i, v := range x {
		code := lo
		if q := float32(math.RoundToEven(float64(v/scale))) + zero; q > lo {
			code = min(q, hi)
		}
		dst[i] = byte(int8(code))
	}
}

func decodeSteps(dst []float32, codes []byte, scale, zero float32) {
	for i, code := range codes {
		dst[i] = (float32(int8(code)) - zero) * scale
	}
}

func centre(dst []int16, codes []byte, zero int) {
	for i, code := range codes {
		dst[i] = int16(int8(code)) - int16(zero)
	}
}

func gemmInt32(c, w, x []float32, tokens, k, cStride, xStride int) {
	for t := range tokens {
		sums := (*[Lanes]int32)(ints(c[t*cStride:]))
		for i, v := range ints(x[t*xStride:][:k]) {
			for lane, factor := range (*[Lanes]int32)(ints(w[i*Lanes:])) {
				sums[lane] += factor * v
			}
		}
	}
}

func sumWords(c []float32, w, x, _ []int16, places, runs []int, pairs, cStride int) {
	for t, place := range places {
		var sums [Lanes]int32
		for r, run := range runs {
			for pair := range pairs {
				line, x0, x1 := (*[2 * Lanes]int16)(w[(r*pairs+pair)*2*Lanes:]), int32(x[place+run+2*pair]), int32(x[place+run+2*pair+1])
				for lane := range sums {
					sums[lane] += int32(line[2*lane])*x0 + int32(line[2*lane+1])*x1
				}
			}
		}
		copy(ints(c[t*cStride:]), sums[:])
	}
}

// BandPanels is the most panels in a band, which holds the line of each for one quad, and then those for the next.
const BandPanels = 4

func sumBand(c []float32, starts []int32, w, x []byte, places, runs []int, quads, cStride int) {
	for t, place := range places {
		sums := ints(c[t*cStride:][:len(starts)])
		copy(sums, starts)
		for r, run := range runs {
			for col, v := range x[place+run:][:4*quads] {
				lines := w[(r*quads+col/4)*4*len(sums)+col%4:]
				for lane := range sums {
					sums[lane] += int32(int8(lines[4*lane])) * int32(v)
				}
			}
		}
	}
}

// Winograd's F(2, 3) gives two outputs of a filter of three taps from four products. Filters are doubled to keep them whole.

func spreadPixels(a, b, c, d int16) [4]int16 { return [4]int16{a - c, b + c, c - b, b - d} }

func spreadTaps(a, b, c int16) [4]int16 { return [4]int16{2 * a, a + b + c, a - b + c, 2 * c} }

func gatherProducts(a, b, c, d int32) [2]int32 { return [2]int32{a + b + c, b - c - d} }

// SpreadFilters turns nine taps, each a panel of words of one size, into TilePoints such panels.
func SpreadFilters(dst, taps []int16) {
	size := len(taps) / 9
	for i := range size {
		var rows [3][4]int16
		for r := range rows {
			rows[r] = spreadTaps(taps[3*r*size+i], taps[(3*r+1)*size+i], taps[(3*r+2)*size+i])
		}
		for col := range 4 {
			for r, v := range spreadTaps(rows[0][col], rows[1][col], rows[2][col]) {
				dst[(4*r+col)*size+i] = v
			}
		}
	}
}

func spreadTiles(dst, x []int16, places []int, channels, rowStride, dstStride int) {
	for t, place := range places {
		for c := range channels {
			var rows [4][4]int16
			for r := range rows {
				row := x[place+r*rowStride+c:]
				rows[r] = spreadPixels(row[0], row[channels], row[2*channels], row[3*channels])
			}
			for col := range 4 {
				for r, v := range spreadPixels(rows[0][col], rows[1][col], rows[2][col], rows[3][col]) {
					dst[(4*r+col)*dstStride+t*channels+c] = v
				}
			}
		}
	}
}

func gatherTiles(c, products []float32, tiles, cStride int) {
	sums := ints(c)
	for t := range tiles {
		for lane := range Lanes {
			var rows [4][2]int32
			for r := range rows {
				row := ints(products)[(t*TilePoints+4*r)*Lanes+lane:]
				rows[r] = gatherProducts(row[0], row[Lanes], row[2*Lanes], row[3*Lanes])
			}
			for col := range 2 {
				for r, v := range gatherProducts(rows[0][col], rows[1][col], rows[2][col], rows[3][col]) {
					sums[(2*(r*tiles+t)+col)*cStride+lane] = v >> 2
				}
			}
		}
	}
}
