package weights

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func TestGPTQZeroPoints(t *testing.T) {
	for _, c := range []struct {
		format string
		word   uint32
		first  float32 // the value of code 8 in the first row, where the others give 0
	}{{"gptq", 0x77777777, 0}, {"gptq_v2", 0x88888888, 0}, {"gptq", 0x7777776F, 8}} {
		set := checkpoint(t, `"quant_method": "gptq", "bits": 4, "sym": true, "checkpoint_format": "`+c.format+`"`,
			stored("qweight", "I32", []int{1, 8}, uint32(0x88888888)), stored("qzeros", "I32", []int{1, 1}, c.word),
			stored("scales", "F32", []int{1, 8}, float32(1)))
		equal(t, read(t, set, specOf(8, 8)), append(slices.Repeat([]float32{c.first}, 8), make([]float32, 56)...))
	}
}

func TestActOrder(t *testing.T) {
	set := checkpoint(t, `"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": true`,
		stored("qweight", "I32", []int{8, 8}, uint32(0x99999999)), stored("qzeros", "I32", []int{2, 1}, uint32(0x77777777)),
		stored[float32]("scales", "F32", []int{2, 8}, 1, 1, 1, 1, 1, 1, 1, 1, 10, 10, 10, 10, 10, 10, 10, 10),
		stored[int32]("g_idx", "I32", []int{64}, 0, 1))
	equal(t, read(t, set, specOf(8, 64)), slices.Repeat([]float32{1, 10}, 8*32))
}

func TestAWQOrder(t *testing.T) {
	for _, c := range []struct {
		codes, zeros uint32
		scale        float32
	}{{0x75316420, 0, 1}, {0, 0x75316420, -1}} {
		set := checkpoint(t, `"quant_method": "awq", "version": "GEMM"`, stored("qweight", "I32", []int{1, 1}, c.codes),
			stored("qzeros", "I32", []int{1, 1}, c.zeros), stored("scales", "F32", []int{1, 8}, c.scale))
		equal(t, read(t, set, specOf(8, 1)), []float32{0, 1, 2, 3, 4, 5, 6, 7})
	}
}

func TestPartialFloat8Blocks(t *testing.T) {
	const one = int8(0x38)
	for _, rows := range []int{576, 192} {
		down := codec.CeilDiv(rows, 128)
		set := checkpoint(t, `"quant_method": "fp8", "weight_block_size": [128, 128]`, stored("weight", "F8_E4M3", []int{rows, 256}, one),
			stored("weight_scale_inv", "F32", []int{down, 2}, []float32{1, 1, 2, 2, 3, 3, 4, 4, 5, 5}[:2*down]...))
		var want, parts []float32
		for row := range rows {
			want = append(want, slices.Repeat([]float32{float32(1 + row/128)}, 256)...)
		}
		equal(t, read(t, set, specOf(rows, 256)), want)

		// The parts of a fused layer start inside blocks.
		spec := specOf(rows/3, 256)
		for spec.Parts = 3; spec.Part < 3; spec.Part++ {
			parts = append(parts, read(t, set, spec)...)
		}
		equal(t, parts, want)
	}
}

func TestLayersThatShareAnInputKeepTheirScales(t *testing.T) {
	var tensors []safetensors.Tensor
	scales := map[string]float32{"q": 1, "k": 2, "v": 4}
	for name, scale := range scales {
		for _, entry := range []safetensors.Tensor{
			stored("weight", "F8_E4M3", []int{1, 2}, int8(0x38)), stored("weight_scale", "F32", []int{}, scale), stored("input_scale", "F32", []int{}, scale/8),
		} {
			entry.Name = name + entry.Name[1:]
			tensors = append(tensors, entry)
		}
	}
	set := checkpoint(t, `"quant_method": "fp8", "activation_scheme": "static", "kv_cache_scheme": "static"`,
		append(tensors, safetensors.Tensor{Name: "k_scale", DType: "U8", Shape: []int{}, Data: []byte{1}})...)
	for name, scale := range scales {
		spec := specOf(1, 2)
		spec.Name = name + ".weight"
		in, err := InputOf(set, spec)
		must(t, err)
		equal(t, append(read(t, set, spec), in.Scale), []float32{scale, scale, scale / 8})
	}
	equal(t, set.Unused(), nil)
}

// sample is random integer weights, which it lays out bit by bit as each format describes.
type sample struct {
	rows, cols, bits, size int
	codes, zeros           []uint32
	scales                 []float32
	groups                 []int32
}

func newSample(rows, cols, bits, size int, order string) sample {
	r, across := rand.New(rand.NewPCG(uint64(bits), 1)), codec.CeilDiv(cols, size)
	s := sample{rows: rows, cols: cols, bits: bits, size: size}
	for range rows * cols {
		s.codes = append(s.codes, r.Uint32N(1<<bits))
	}
	for range rows * across {
		s.zeros, s.scales = append(s.zeros, r.Uint32N(1<<bits)), append(s.scales, r.Float32())
	}
	for col := range cols {
		s.groups = append(s.groups, int32(map[string]int{
			"plain": col / size, "shuffled": col / size, "reversed": across - 1 - col/size, "unequal": r.IntN(across), "one empty": 1 + col/size%(across-1),
		}[order]))
	}
	if order == "shuffled" {
		r.Shuffle(cols, func(i, j int) { s.groups[i], s.groups[j] = s.groups[j], s.groups[i] })
	}
	return s
}

func (s sample) values() (values []float32) {
	for i, code := range s.codes {
		block := i/s.cols*codec.CeilDiv(s.cols, s.size) + int(s.groups[i%s.cols])
		values = append(values, (float32(code)-float32(s.zeros[block]))*s.scales[block])
	}
	return values
}

// pack lays out a matrix of s.rows. Place gives an element's stream, and its first bit there.
func (s sample) pack(suffix string, values []uint32, down bool, place func(row, col int) (stream, bit int)) safetensors.Tensor {
	cols, streams, length := len(values)/s.rows, 0, 0
	for i := range values {
		stream, bit := place(i/cols, i%cols)
		streams, length = max(streams, stream+1), max(length, words(bit+s.bits, 1))
	}
	data, shape := make([]uint32, streams*length), []int{streams, length}
	for i, value := range values {
		stream, first := place(i/cols, i%cols)
		for bit := first; bit < first+s.bits; bit++ {
			at := stream*length + bit/32
			if down {
				at = bit/32*streams + stream
			}
			data[at] |= value >> (bit - first) & 1 << (bit % 32)
		}
	}
	if down {
		slices.Reverse(shape)
	}
	return stored(suffix, "I32", shape, data...)
}

func (s sample) open(t testing.TB, layout string) Set {
	across := codec.CeilDiv(s.cols, s.size)
	bit := func(i int) int {
		if each := 32 / s.bits; layout == "older" {
			return i/each*32 + i%each*s.bits
		} else if layout == "awq" {
			return (i&^7 + slices.Index([]int{0, 2, 4, 6, 1, 3, 5, 7}, i%8)) * 4
		}
		return i * s.bits
	}
	byRow, byColumn := func(row, col int) (int, int) { return row, bit(col) }, func(row, col int) (int, int) { return col, bit(row) }
	flipped := make([]float32, len(s.scales))
	for i, scale := range s.scales {
		flipped[i%across*s.rows+i/across] = scale
	}
	scales := stored("scales", "F32", []int{across, s.rows}, flipped...)
	switch layout {
	case "awq":
		return checkpoint(t, fmt.Sprint(`"quant_method": "awq", "group_size": `, s.size),
			s.pack("qweight", s.codes, false, byColumn), s.pack("qzeros", s.zeros, false, byColumn), scales)
	case "gptq":
		return checkpoint(t, fmt.Sprintf(`"quant_method": "gptq", "format": "gptq_v2", "bits": %d, "group_size": %d`, s.bits, s.size),
			s.pack("qweight", s.codes, true, byRow), s.pack("qzeros", s.zeros, false, byColumn), scales, stored("g_idx", "I32", []int{s.cols}, s.groups...))
	}
	return checkpoint(t, fmt.Sprintf(`"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"a": {"targets": ["Linear"],
		"weights": {"num_bits": %d, "group_size": %d, "symmetric": false, "actorder": "group"}}}`, s.bits, s.size),
		s.pack("weight_packed", s.codes, false, byRow), s.pack("weight_zero_point", s.zeros, true, byColumn),
		stored("weight_scale", "F32", []int{s.rows, across}, s.scales...), stored("weight_g_idx", "I32", []int{s.cols}, s.groups...),
		stored("weight_shape", "I64", []int{2}, int64(s.rows), int64(s.cols)))
}

func TestRepackingAtAwkwardSizes(t *testing.T) {
	const rows, cols, size = 87, 203, 32
	for layout, widths := range map[string][]int{"awq": {4}, "gptq": {2, 3, 4, 8}, "packed": {1, 2, 3, 4, 5, 6, 7, 8}, "older": {3, 5, 6, 7}} {
		for _, bits := range widths {
			for order, width := range map[string]int{"plain": size, "shuffled": size, "reversed": size, "unequal": 1, "one empty": 1} {
				if order != "plain" && (layout == "awq" || order != "shuffled" && bits != 4) {
					continue
				}
				t.Run(fmt.Sprint(layout, " ", bits, " ", order), func(t *testing.T) {
					s, spec := newSample(rows, cols, bits, size, order), specOf(rows, cols)
					set, want := s.open(t, layout), s.values()
					equal(t, read(t, set, spec), want)
					in, err := InputOf(set, spec)
					must(t, err)
					format := tensor.Format{Code: tensor.DType(bits), Scale: tensor.F32, Model: tensor.F32, Shift: tensor.ZeroPoint, Block: tensor.Block{Rows: 1, Cols: width}}
					if in.Weights != format || (in.Order == nil) != (order == "plain") {
						t.Fatalf("the weights are %v with the order %v, want %v", in.Weights, in.Order, format)
					}
					for row := range slices.Chunk(want, cols) {
						was := slices.Clone(row)
						for i, col := range in.Order {
							row[i] = was[col]
						}
					}
					var got []float32
					spec = specOf(rows/3, cols)
					for spec.Sorted, spec.Parts = true, 3; spec.Part < 3; spec.Part++ {
						got = append(got, read(t, set, spec)...)
					}
					equal(t, got, want)
					equal(t, set.Unused(), nil)
				})
			}
		}
	}
}

func TestCodesTooWideForTheirType(t *testing.T) {
	set := checkpoint(t, `"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": {"a": {"targets": ["w"], "weights": {"num_bits": 4}}}`,
		stored[int8]("weight", "I8", []int{2, 2}, -8, 7, 0, 8), stored("weight_scale", "F32", []int{1}, float32(1)))
	src, err := set.Open(specOf(2, 2))
	must(t, err)
	_, err = src.ReadRows(0, 1)
	must(t, err)
	_, err = src.ReadRows(0, 2)
	wantError(t, err, "does not fit 4 bits")

	// A config's sizes allocate nothing until the file bears them out.
	_, err = set.Open(specOf(1<<31-1, 1<<31-1))
	wantError(t, err, `"w.weight" has shape [2 2]`)
}

// BenchmarkRepack reads an attention matrix of an 8B model, of which the whole has about 420.
func BenchmarkRepack(b *testing.B) {
	for _, c := range [][2]string{{"packed", "plain"}, {"packed", "shuffled"}, {"gptq", "plain"}, {"gptq", "shuffled"}, {"awq", "plain"}} {
		b.Run(c[0]+"-"+c[1], func(b *testing.B) {
			set, spec := newSample(4096, 4096, 4, 128, c[1]).open(b, c[0]), specOf(4096, 4096)
			spec.Sorted = true
			for b.SetBytes(4096 * 4096 / 2); b.Loop(); {
				src, err := set.Open(spec)
				must(b, err)
				must(b, slab.Each(b.Context(), src, 0, 4096, 1, func(int, *tensor.Tensor) error { return nil }))
			}
		})
	}
}
