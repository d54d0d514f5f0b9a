package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
)

// trial makes the arguments of a routine. Trials of one seed make the same ones, each between guard bytes.
type trial struct {
	*rand.Rand
	blocks [][]byte
	// floats marks the blocks that hold f32.
	floats []bool
}

const guard = 0xFF // NaN in every float code, so that reading past an end shows too

var margin = bytes.Repeat([]byte{guard}, 68) // which also keeps vectors off their alignment

func (r *trial) block(data []byte, floats bool) []byte {
	block := slices.Concat(margin, data, margin)
	r.blocks, r.floats = append(r.blocks, block), append(r.floats, floats)
	return block[len(margin):][:len(data):len(data)]
}

// bytes returns n random bytes. Now and then they are all one extreme.
func (r *trial) bytes(n int, mask byte) []byte {
	data, mode := make([]byte, n), r.IntN(8)
	for i := range data {
		if data[i] = byte(r.Uint32()); mode < 3 {
			data[i] = [...]byte{0xFF, 0x80, 0x7F}[mode]
		}
		data[i] &= mask
	}
	return r.block(data, false)
}

func (r *trial) values(n int, value func(i int) float32) []float32 {
	data := make([]float32, n)
	for i := range data {
		data[i] = value(i)
	}
	return codec.View[float32](r.block(codec.Bytes(data), true))
}

// small returns whole numbers whose sums and products are exact, fused or not.
func (r *trial) small(n int) []float32 {
	return r.values(n, func(int) float32 { return float32(r.IntN(15) - 7) })
}

func (r *trial) powers(n int) []float32 {
	return r.values(n, func(int) float32 { return float32(int(1)<<r.IntN(4)) / 4 })
}

func (r *trial) normal(n int, size float64) []float32 {
	return r.values(n, func(int) float32 { return float32(r.NormFloat64() * size) })
}

// wild returns values of every size, with ties for each narrower type and, in some trials, NaN and infinities.
func (r *trial) wild(n int) []float32 {
	special, exponent := r.IntN(4) == 0, r.IntN(250)-140
	if r.IntN(2) == 0 {
		exponent = r.IntN(40) - 30
	}
	return r.values(n, func(int) float32 {
		if special && r.IntN(20) == 0 {
			return float32([...]float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), math.MaxFloat32}[r.IntN(5)])
		}
		v := float32(math.Ldexp(r.NormFloat64(), exponent+r.IntN(8)))
		return math.Float32frombits(math.Float32bits(v) &^ (1<<r.IntN(23) - 1))
	})
}

func (r *trial) result(values ...float32) {
	r.values(len(values), func(i int) float32 { return values[i] })
}

// twins runs a routine in each vector tier and in Go, and compares all the memory that they were given.
// Floats may differ by tolerance × (their size + floor).
func twins(t *testing.T, name string, tolerance, floor float64, run func(s *Set, r *trial)) {
	t.Helper()
	sets := Sets()
	for seed := range uint64(150) {
		var trials []*trial
		for _, s := range sets {
			r := &trial{Rand: rand.New(rand.NewPCG(seed, 0))}
			run(s, r)
			trials = append(trials, r)
		}
		want := trials[len(sets)-1]
		for i, got := range trials {
			for b, block := range got.blocks {
				if !bytes.HasPrefix(block, margin) || !bytes.HasSuffix(block, margin) {
					t.Fatalf("%s, %s, seed %d: wrote outside argument %d", name, sets[i].Name, seed, b)
				}
				if at := differ(block, want.blocks[b], got.floats[b], tolerance, floor); at >= 0 {
					t.Fatalf("%s, %s, seed %d: byte %d of argument %d on is % x, want % x",
						name, sets[i].Name, seed, at-len(margin), b, block[at:at+4], want.blocks[b][at:at+4])
				}
			}
		}
	}
}

// differ returns the offset of the first difference, or −1.
func differ(got, want []byte, floats bool, tolerance, floor float64) int {
	for at := range got {
		if got[at] == want[at] {
			continue
		}
		if !floats {
			return at
		}
		g, w := float64(getFloat(got[at&^3:])), float64(getFloat(want[at&^3:]))
		if !(math.IsNaN(g) && math.IsNaN(w) || tolerance > 0 && math.Abs(g-w) <= tolerance*(math.Abs(w)+floor)) {
			return at &^ 3
		}
	}
	return -1
}

func TestEveryTierHasEveryRoutine(t *testing.T) {
	sets := Sets()
	if last := sets[len(sets)-1].Name; last != "go" {
		t.Errorf("the last tier is %s", last)
	}
	for _, s := range sets {
		for field, value := range reflect.ValueOf(*s).Fields() {
			if value.IsZero() && value.Kind() != reflect.Bool {
				t.Errorf("%s lacks %s", s.Name, field.Name)
			}
		}
	}
}
