package driver

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestFreeList(t *testing.T) {
	const size = 4096
	rng, free := rand.New(rand.NewPCG(1, 1)), freeList{{0, size}}
	var taken []span
	for range 5000 {
		if i := rng.IntN(60); i < len(taken) {
			free.give(taken[i])
			taken = slices.Delete(taken, i, i+1)
			continue
		}
		n, alignment := 1+rng.IntN(200), 1<<rng.IntN(7)
		if s, found := free.take(n, alignment); found {
			if s.size() != n || s.start%alignment != 0 || s.end > size || slices.ContainsFunc(taken, s.overlaps) {
				t.Fatalf("took %v for %d bytes aligned to %d, beside %v", s, n, alignment, taken)
			}
			taken = append(taken, s)
		}
	}
	for _, s := range taken {
		free.give(s)
	}
	if !slices.Equal(free, freeList{{0, size}}) {
		t.Errorf("with all given back, the gaps are %v", free)
	}
}

// A 70-billion-weight Llama in int4 has 80 layers of these, in codes and scales.
func TestBlocksWasteLittleOnALargeModel(t *testing.T) {
	var blocks []freeList
	used, held := 0, 0
	for range 80 {
		for _, weights := range []int{8192 * 8192, 1024 * 8192, 1024 * 8192, 8192 * 8192, 28672 * 8192, 28672 * 8192, 8192 * 28672} {
			for _, size := range []int{weights / 2, weights / 16, 8192 * 4} {
				for i, found := 0, false; !found; i++ {
					if i == len(blocks) {
						n := blockSize(size, held)
						blocks, held = append(blocks, freeList{{0, n}}), held+n
					}
					_, found = blocks[i].take(size, 256)
				}
				used += size
			}
		}
		if held-used > used/16+2*smallestBlock {
			t.Fatalf("%d MiB are held for %d", held>>20, used>>20)
		}
	}
	if len(blocks) > 1024 || held-used > used/50 {
		t.Errorf("%d blocks hold %d MiB for %d", len(blocks), held>>20, used>>20)
	}
}

func TestThousandsOfBuffers(t *testing.T) {
	d := testDevice(t, Options{MinimumLimits: true})
	var buffers []*Buffer
	total := 0
	for i := range 6000 {
		b := buffer(t, d, 1+i%4000, BufferKind(i%3))
		ok(t, d.Write(b, 0, bytes.Repeat([]byte{byte(i)}, b.Size())))
		buffers, total = append(buffers, b), total+b.Size()
	}
	if d.Allocated() != total || len(d.blocks) > 8 {
		t.Errorf("%d bytes in %d blocks, want %d in a few", d.Allocated(), len(d.blocks), total)
	}
	for i, b := range buffers {
		got := make([]byte, b.Size())
		ok(t, d.Read(b, 0, got))
		if bytes.Count(got, []byte{byte(i)}) != len(got) {
			t.Fatalf("buffer %d was overwritten", i)
		}
		b.Close()
	}
	// Only staging buffers may remain.
	if d.Allocated() != 0 || len(d.blocks) > len(d.buffers) {
		t.Errorf("%d bytes and %d blocks are left", d.Allocated(), len(d.blocks))
	}
}

func TestOutOfMemory(t *testing.T) {
	d := testDevice(t, Options{ForceDiscrete: true, MinimumLimits: true})
	refused := func(size int, fragment string) {
		t.Helper()
		_, err := d.NewBuffer(size, Local)
		wantIs(t, err, ErrOutOfMemory)
		wantError(t, err, d.Name, fragment)
	}
	refused(1<<30+1, "at most 1073741824 bytes")

	d.memory.heaps[d.memory.videoHeap()] = 10 << 20
	first := buffer(t, d, 9<<20, Local)
	refused(2<<20, "1 MiB of 10 MiB are free")
	buffer(t, d, 1<<20, Local) // fits, though a whole block would not
	first.Close()
	buffer(t, d, 4<<20, Local)

	d.Limits.MaxAllocations = 2
	refused(4<<20, "all 2 of its allocations")
}

func TestTransfers(t *testing.T) {
	const size = stagingBytes + 1001
	want, got := make([]byte, size), make([]byte, size)
	inEveryMode(t, func(t *testing.T, d *Device) {
		for _, kind := range []BufferKind{Local, Upload, Readback} {
			a, b := buffer(t, d, size, kind), buffer(t, d, size, Local)
			ok(t, d.Fill(a, 0xa5a5a5a5))
			ok(t, d.Fill(b, 0x11111111))
			_, _ = rand.NewChaCha8([32]byte{byte(kind)}).Read(want)
			ok(t, d.Write(a, 3, want[3:size-5]))
			ok(t, d.Copy(b, a, size-2))
			copy(want, "\xa5\xa5\xa5")
			copy(want[size-5:], "\xa5\xa5\xa5\x11\x11")
			ok(t, d.Read(b, 0, got))
			if !bytes.Equal(got, want) {
				t.Errorf("kind %d: the copy differs", kind)
			}
			ok(t, d.Read(a, 77, got[:size-100]))
			if !bytes.Equal(got[:size-100], want[77:size-23]) {
				t.Errorf("kind %d: the original differs", kind)
			}
			a.Close()
			b.Close()
		}
		if staged := d.stagingIn != nil && d.stagingOut != nil; d.memory.discrete && !staged {
			t.Error("a discrete card's transfers were not staged")
		}
	})
}

func TestTransferBounds(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		empty, b := buffer(t, d, 0, Local), buffer(t, d, 8, Local)
		ok(t, d.Write(empty, 0, nil))
		ok(t, d.Read(b, 8, nil))
		ok(t, d.Copy(b, empty, 0))
		ok(t, d.Fill(empty, 1))
		wantError(t, d.Write(b, 5, make([]byte, 4)), "4 bytes at offset 5", "of 8")
		wantError(t, d.Read(b, -1, make([]byte, 4)), "offset -1")
		wantError(t, d.Copy(empty, b, 8), "of 0")
		wantError(t, d.Copy(b, b, 8), "own destination")
		_, err := d.NewBuffer(-1, Local)
		wantError(t, err, "-1 bytes")
	})
}

func TestForceDiscreteNeedsFlushAndInvalidate(t *testing.T) {
	d := testDevice(t, Options{ForceDiscrete: true})
	in, out := buffer(t, d, 4, Upload), buffer(t, d, 4, Readback)
	ok(t, d.Fill(in, 1))
	in.Bytes()[0] = 2
	expect := func(want byte, when string) {
		t.Helper()
		if got := out.Bytes()[0]; got != want {
			t.Errorf("%s: got %d, want %d", when, got, want)
		}
	}
	ok(t, d.Copy(out, in, 4))
	expect(0, "before Invalidate")
	ok(t, out.Invalidate())
	expect(1, "before Flush")
	ok(t, in.Flush())
	ok(t, d.Copy(out, in, 4))
	ok(t, out.Invalidate())
	expect(2, "after both")
}
