package slab

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// blocked returns random bytes as a tensor of several pieces, whose blocks are 7 rows high.
func blocked(t *testing.T) *tensor.Tensor {
	format := tensor.Format{Code: tensor.Int3, Scale: tensor.F16, Model: tensor.F32, Shift: tensor.ZeroPoint, Block: tensor.Block{Rows: 7, Cols: 100}}
	src := oracle.Must(tensor.New(format, 3, 900, 1001))(t)
	rng := rand.NewChaCha8([32]byte{})
	for _, plane := range [][]byte{src.Data, src.Scales, src.Zeros} {
		oracle.Must(rng.Read(plane))(t)
	}
	return src
}

func TestEachGivesAlignedBoundedPiecesInOrder(t *testing.T) {
	const lo, hi, align = 14, 2699, 4
	next, pieces := lo, 0
	err := Each(t.Context(), blocked(t), lo, hi, align, func(row int, part *tensor.Tensor) error {
		if row != next || (row-lo)%(7*align) != 0 || (part.Shape[0]-7*align)*part.Shape[1] > elements {
			t.Errorf("a piece of %v starts at row %d, after row %d", part.Shape, row, next-1)
		}
		next, pieces = row+part.Shape[0], pieces+1
		return nil
	})
	if err != nil || next != hi || pieces != 3 {
		t.Errorf("%d pieces ended at row %d with error %v", pieces, next, err)
	}
}

func TestAllCopies(t *testing.T) {
	src := blocked(t)
	got := oracle.Must(All(t.Context(), src))(t)
	if !reflect.DeepEqual(got, src) || &got.Data[0] == &src.Data[0] {
		t.Error("the result is not an equal tensor in memory of its own")
	}
}

func TestCancellingStopsBeforeTheNextPiece(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pieces := 0
	err := Each(ctx, blocked(t), 0, 2700, 1, func(int, *tensor.Tensor) error {
		pieces++
		cancel()
		return nil
	})
	if !errors.Is(err, context.Canceled) || pieces != 1 {
		t.Errorf("got %v after %d pieces", err, pieces)
	}
}

// fickle describes an f32 [2 3] tensor, and gives whatever it holds.
type fickle struct {
	part *tensor.Tensor
	err  error
}

func (fickle) Describe() (tensor.Format, []int) { return tensor.Format{Code: tensor.F32}, []int{2, 3} }

func (f fickle) ReadRows(int, int) (*tensor.Tensor, error) { return f.part, f.err }

func TestAFaultySourceIsReported(t *testing.T) {
	for want, src := range map[string]fickle{
		"disk fell off":    {err: errors.New("disk fell off")},
		"nil":              {},
		"needs 24 bytes":   {part: tensor.FromFloat32(make([]float32, 5), 2, 3)},
		"gave f32 [3 2]":   {part: tensor.FromFloat32(make([]float32, 6), 3, 2)},
		"gave int32 [2 3]": {part: tensor.FromInt32(make([]int32, 6), 2, 3)},
	} {
		got, err := All(t.Context(), src)
		if oracle.Refused(t, err, want); got != nil {
			t.Errorf("%s: a tensor came with the error", want)
		}
	}
}
