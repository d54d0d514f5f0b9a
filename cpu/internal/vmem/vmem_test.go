package vmem

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"unsafe"

	"github.com/vkquant/vkquant/internal/ir"
)

func TestBlocksAreZeroedAlignedAndApart(t *testing.T) {
	var h Heap
	var blocks []Block
	for i, size := range append(slices.Repeat([]int{maxShared - 99}, regionBytes/maxShared), 1, minDiscard+1, 100, maxShared+1, 7) {
		for _, allocate := range []func(int) (Block, error){h.Dense, h.Sparse} {
			b, err := allocate(size)
			if err != nil {
				t.Fatal(err)
			}
			if bytes.Count(b.Data, []byte{0}) != size || uintptr(unsafe.Pointer(&b.Data[0]))%Align != 0 {
				t.Fatalf("block %d is not %d aligned zeros", i, size)
			}
			copy(b.Data, bytes.Repeat([]byte{byte(len(blocks) + 1)}, size))
			blocks = append(blocks, b)
		}
	}
	for i := range blocks {
		b := &blocks[i]
		if bytes.Count(b.Data, []byte{byte(i + 1)}) != len(b.Data) {
			t.Errorf("block %d was overwritten", i)
		}
		if err := errors.Join(b.Free(), b.Free()); err != nil || b.Data != nil {
			t.Errorf("freeing block %d: %v", i, err)
		}
	}
	if h.current != nil {
		t.Error("an empty heap holds a region")
	}
}

func TestTooMuchIsOutOfMemory(t *testing.T) {
	var h Heap
	for _, allocate := range []func(int) (Block, error){h.Dense, h.Arena, h.Sparse} {
		if _, err := allocate(1 << 60); !errors.Is(err, ir.ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
}
