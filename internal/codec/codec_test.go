package codec_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/oracle"
)

func TestRoundingIsPyTorchs(t *testing.T) {
	digests := oracle.ReadDigests(t, "floats")
	for name, round := range map[string]func(float32) uint16{"f16": codec.ToF16, "bf16": codec.ToBF16} {
		var got []uint16
		for high := range uint32(1 << 20) {
			for _, bits := range [...]uint32{high<<12 - 1, high << 12, high<<12 + 1} {
				if x := math.Float32frombits(bits); !math.IsNaN(float64(x)) {
					got = append(got, round(x))
				}
			}
		}
		digests.Expect(t, "round/"+name, 0, "results", codec.Bytes(got))
	}
}

// PyTorch gives a NaN different bits on different processors, so only its being one is checked.
func TestNaNSurvivesRounding(t *testing.T) {
	for _, bits := range []uint32{0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF} {
		x := math.Float32frombits(bits)
		for _, got := range []float32{codec.FromF16(codec.ToF16(x)), codec.FromBF16(codec.ToBF16(x))} {
			if !math.IsNaN(float64(got)) {
				t.Errorf("%#08x became %v", bits, got)
			}
		}
	}
}

func TestPackPlacesEachBitAndUnpackRestoresIt(t *testing.T) {
	const guard = 0xA5
	rng := rand.New(rand.NewPCG(1, 2))
	for width := 1; width <= 8; width++ {
		for count := range 70 {
			codes, want := make([]int8, count), make([]byte, codec.CeilDiv(count*width, 8))
			for i := range codes {
				codes[i] = int8(rng.IntN(1<<width) - 1<<(width-1))
				for bit := range width {
					at := i*width + bit
					want[at/8] |= byte(codes[i]) >> bit & 1 << (at % 8)
				}
			}
			got := bytes.Repeat([]byte{guard}, len(want)+1)
			if codec.Pack(got, codes, width); !bytes.Equal(got, append(slices.Clone(want), guard)) {
				t.Fatalf("%d-bit codes %v packed to % x, want % x and the guard", width, codes, got, want)
			}
			back := make([]int8, count)
			if codec.Unpack(back, want, width); !slices.Equal(back, codes) {
				t.Fatalf("%d-bit codes %v unpacked to %v", width, codes, back)
			}
		}
	}
}

func TestViewsShareMemory(t *testing.T) {
	values := []float32{0, 0}
	data := codec.Bytes(values)
	codec.View[uint32](data)[1] = 0x3F800000
	if values[1] != 1 || data[7] != 0x3F {
		t.Errorf("got %v and % x", values, data)
	}
	for size, want := range map[int]int{0: 0, 3: 0, 7: 1, 8: 2} {
		if got := len(codec.View[float32](data[:size])); got != want {
			t.Errorf("%d bytes gave %d floats, want %d", size, got, want)
		}
	}
}
