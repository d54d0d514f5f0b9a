package slab

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// filled is a tensor as a Filler, which fails with err past its first piece.
type filled struct {
	*tensor.Tensor
	err error
}

func (f filled) FillRows(dst *tensor.Tensor, first int) error {
	part, err := f.ReadRows(first, first+dst.Shape[0])
	if err != nil || first > 0 && f.err != nil {
		return errors.Join(err, f.err)
	}
	return Paste(dst, 0, part)
}

func TestSpreadVisitsEachRowOnce(t *testing.T) {
	const align = 4
	whole := blocked(t)
	for _, first := range []int{0, 14, 15} {
		want := oracle.Must(All(t.Context(), oracle.Must(Band(whole, first, 2001))(t)))(t)
		for _, src := range []tensor.Source{whole, filled{Tensor: whole}} {
			got, rows := oracle.Must(tensor.New(want.Format, want.Shape...))(t), 0
			var mu sync.Mutex
			err := Spread(t.Context(), oracle.Must(Band(src, first, 2001))(t), align, func(row int, part *tensor.Tensor) error {
				mu.Lock()
				defer mu.Unlock()
				if rows += part.Shape[0]; row%align != 0 {
					t.Errorf("a piece starts at row %d", row)
				}
				return Paste(got, row, part)
			})
			if err != nil || rows != 2001 || !reflect.DeepEqual(got, want) {
				t.Errorf("%T from row %d: %d rows were visited, with error %v, or they differ", src, first, rows, err)
			}
		}
	}
}

func TestSpreadStopsAtAnError(t *testing.T) {
	failure, ignore := errors.New("unreadable"), func(int, *tensor.Tensor) error { return nil }
	if err := Spread(t.Context(), filled{blocked(t), failure}, 1, ignore); !errors.Is(err, failure) {
		t.Errorf("a failed read gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Spread(ctx, filled{Tensor: blocked(t)}, 1, ignore); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled context gave %v", err)
	}
}
