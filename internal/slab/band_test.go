package slab

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

func TestBandKeepsValuesWhereverBlocksEnd(t *testing.T) {
	const rows, cols = 11, 6
	for _, block := range []tensor.Block{{}, {Rows: 1}, {Rows: 4, Cols: 4}} {
		whole, err := tensor.New(tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Block: block, Shift: tensor.ZeroPoint}, rows, cols)
		if err != nil {
			t.Fatal(err)
		}
		for i := range whole.Data {
			whole.Data[i] = byte(i)
		}
		for i := range whole.Zeros {
			codec.View[float32](whole.Scales)[i], whole.Zeros[i] = float32(i+1), byte(i)
		}
		want, _ := whole.Float32()
		for first := range rows {
			for end := first + 1; end <= rows; end++ {
				src, err := Band(whole, first, end-first)
				if err != nil {
					t.Fatal(err)
				}
				part, err := All(t.Context(), src)
				if err != nil {
					t.Fatal(err)
				}
				if got, _ := part.Float32(); !slices.Equal(got, want[first*cols:end*cols]) {
					t.Errorf("rows %d to %d in blocks of %v are %v", first, end, block, got)
				}
			}
		}
		if _, err := Band(whole, 1, rows); err == nil {
			t.Error("a band past the end gave no error")
		}
	}
}
