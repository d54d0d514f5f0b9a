package driver

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/vk"
	"github.com/vkquant/vkquant/internal/testenv"
)

func TestRunSeesEachNewInput(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		const n = 1001
		in, mid, out := buffer(t, d, 4*n, Upload), buffer(t, d, 4*n, Local), buffer(t, d, 4*n, Readback)
		r := record(t, d, 0, affine(t, d, whole(mid), whole(in), 3, 1), affine(t, d, whole(out), whole(mid), 5, 2))
		for round := range uint32(3) {
			for i := range uint32(n) {
				binary.LittleEndian.PutUint32(in.Bytes()[4*i:], i+round)
			}
			ok(t, in.Flush())
			ok(t, r.Run(t.Context()))
			ok(t, out.Invalidate())
			for i := range uint32(n) {
				if got, want := binary.LittleEndian.Uint32(out.Bytes()[4*i:]), ((i+round)*3+1)*5+2; got != want {
					t.Fatalf("round %d: word %d is %d, want %d", round, i, got, want)
				}
			}
		}
	})
}

func TestRandomProgramsInAnArena(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		const slots, slotWords = 8, 64
		rng := rand.New(rand.NewPCG(1, 2))
		arena, want := buffer(t, d, slots*slotWords*4, Local), make([]uint32, slots*slotWords)
		ok(t, d.Fill(arena, 0))
		for maxCost, submits := range []int{1, 40, 20, 14} {
			var commands []Command
			for len(commands) < 40 {
				n := 1 + rng.IntN(2*slotWords)
				x, y := rng.IntN(slots-1)*slotWords, rng.IntN(slots-1)*slotWords
				if x < y+n && y < x+n {
					continue
				}
				src, dst := Range{Buffer: arena, Offset: 4 * x, Size: 4 * n}, Range{Buffer: arena, Offset: 4 * y, Size: 4 * n}
				if rng.IntN(3) == 0 {
					commands = append(commands, Command{Label: "copy", Bindings: []Range{src, dst}, Cost: 1})
					copy(want[y:], want[x:x+n])
					continue
				}
				add := rng.Uint32()
				commands = append(commands, affine(t, d, dst, src, 3, add))
				for i := range n {
					want[y+i] = want[x+i]*3 + add
				}
			}
			r := record(t, d, float64(maxCost), commands...)
			ok(t, r.Run(t.Context()))
			if r.Submits() != submits {
				t.Errorf("bound %d: %d submits, want %d", maxCost, r.Submits(), submits)
			}
			if !slices.Equal(readWords(t, d, arena), want) {
				t.Fatalf("bound %d: the arena differs from running the commands one by one", maxCost)
			}
			r.Close()
		}
	})
}

// The other tests trust the layer's silence, so this one shows that it speaks.
func TestValidationReportsAMissingBarrier(t *testing.T) {
	if !validating() {
		testenv.Missing(t, "the Vulkan validation layer", "run it under tools/with-vulkan.sh")
	}
	var messages []string
	d := testDevice(t, Options{OnMessage: func(m string) { messages = append(messages, m) }})
	a, b, c := buffer(t, d, 256, Local), buffer(t, d, 256, Local), buffer(t, d, 256, Local)
	first := affine(t, d, whole(b), whole(a), 1, 0)
	first.Bindings[1].Write = false
	ok(t, record(t, d, 0, first, affine(t, d, whole(c), whole(b), 1, 0)).Run(t.Context()))
	if all := strings.Join(messages, "\n"); !strings.Contains(all, "READ_AFTER_WRITE") {
		t.Errorf("no hazard among the messages: %q", all)
	}
}

func TestRecordEnforcesLimits(t *testing.T) {
	d := testDevice(t, Options{MinimumLimits: true})
	other, err := d.instance.Open(0)
	ok(t, err)
	x, y, big := buffer(t, d, 1024, Local), buffer(t, d, 1024, Local), buffer(t, d, 128<<20+4, Local)
	closed, foreign := buffer(t, d, 1024, Local), buffer(t, other, 1024, Local)
	closed.Close()
	for want, spoil := range map[string]func(*Command){
		"[65536 1 1] workgroups":        func(c *Command) { c.Groups[0] = 65536 },
		"[4 0 1] workgroups":            func(c *Command) { c.Groups[1] = 0 },
		"132 bytes of push constants":   func(c *Command) { c.Push = make([]uint32, 33) },
		"takes 2 bindings, not 1":       func(c *Command) { c.Bindings = c.Bindings[:1] },
		"binding 0 has 134217732 bytes": func(c *Command) { c.Bindings[0] = whole(big) },
		"128, not a multiple of 256":    func(c *Command) { c.Bindings[0] = Range{x, 128, 4, false} },
		"do not fit a buffer of 1024":   func(c *Command) { c.Bindings[0].Offset = 256 },
		"binding 1 is empty":            func(c *Command) { c.Bindings[1].Size = 0 },
		"the buffer is nil":             func(c *Command) { c.Bindings[0].Buffer = nil },
		"already closed":                func(c *Command) { c.Bindings[0].Buffer = closed },
		"buffer belongs to another":     func(c *Command) { c.Bindings[0].Buffer = foreign },
		"affine belongs to another":     func(c *Command) { c.Pipeline = affine(t, other, whole(foreign), whole(foreign), 1, 0).Pipeline },
		"two bindings of one size":      func(c *Command) { c.Pipeline, c.Bindings[0].Size = nil, 4 },
		"would overlap":                 func(c *Command) { c.Pipeline, c.Bindings[0].Buffer = nil, y },
	} {
		c := affine(t, d, whole(y), whole(x), 1, 0)
		c.Label = "layers.3.attn.q"
		spoil(&c)
		_, err := d.Record([]Command{c}, 0)
		wantError(t, err, c.Label, want)
	}
	atLimits := affine(t, d, whole(y), whole(x), 1, 0)
	atLimits.Bindings[0], atLimits.Groups, atLimits.Push = Range{big, 0, 128 << 20, false}, [3]int{65535, 1, 1}, make([]uint32, 32)
	record(t, d, 0, atLimits)
}

func TestBindingsCoverWholeWords(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		x, y := buffer(t, d, 5, Local), buffer(t, d, 8, Local)
		ok(t, d.Fill(x, 7))
		ok(t, record(t, d, 0, affine(t, d, whole(y), whole(x), 2, 1)).Run(t.Context()))
		wantAll(t, readWords(t, d, y), 15)
	})
}

func TestEmptyRecording(t *testing.T) {
	r := record(t, testDevice(t, Options{}), 0)
	if err := r.Run(t.Context()); err != nil || r.Submits() != 0 {
		t.Errorf("got %v after %d submits", err, r.Submits())
	}
}

// counter returns a recording of n submits that each add 1 to a buffer in place, and that buffer.
func counter(t testing.TB, d *Device, n int) (*Recording, *Buffer) {
	t.Helper()
	b := buffer(t, d, 256, Local)
	ok(t, d.Fill(b, 0))
	return record(t, d, 1, slices.Repeat([]Command{affine(t, d, whole(b), whole(b), 1, 1)}, n)...), b
}

// hooked is a context whose Err, which Run asks before each submit, is a function.
type hooked struct {
	context.Context
	err func() error
}

func (h hooked) Err() error { return h.err() }

func TestCancellingStopsBetweenSubmits(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		r, b := counter(t, d, 10)
		asked := 0
		wantIs(t, r.Run(hooked{t.Context(), func() error {
			if asked++; asked > 3 {
				return context.Canceled
			}
			return nil
		}}), context.Canceled)
		wantAll(t, readWords(t, d, b), 3)
		ok(t, r.Run(t.Context()))
		wantAll(t, readWords(t, d, b), 13)
	})
}

func TestCancellingEndsTheWaitForAnotherRun(t *testing.T) {
	d := testDevice(t, Options{})
	r, _ := counter(t, d, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	d.turn.take()
	defer d.turn.give()
	wantIs(t, r.Run(ctx), context.Canceled)
}

func TestLostDevice(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		r, b := counter(t, d, 10)
		wantIs(t, r.Run(hooked{t.Context(), func() error { d.InjectLoss(); return nil }}), ErrDeviceLost)
		for _, err := range []error{r.Run(t.Context()), d.Fill(b, 0), d.Write(b, 0, []byte{1}), d.Read(b, 0, []byte{0})} {
			wantIs(t, err, ErrDeviceLost)
		}
		d.Close()
		if d.Allocated() != 0 || len(d.blocks) != 0 {
			t.Errorf("%d bytes and %d blocks are left", d.Allocated(), len(d.blocks))
		}
		d, err := d.instance.Open(0)
		ok(t, err)
		r, b = counter(t, d, 2)
		ok(t, r.Run(t.Context()))
		wantAll(t, readWords(t, d, b), 2)
	})
	wantIs(t, check("vkAllocateMemory", vk.ErrorDeviceLost), ErrDeviceLost)
}

func TestUseAfterClose(t *testing.T) {
	d := testDevice(t, Options{})
	r, b := counter(t, d, 1)
	b.Close()
	wantError(t, r.Run(t.Context()), "affine", "closed")
	r, b = counter(t, d, 1)
	d.instance.Close()
	_, errBuffer := d.NewBuffer(4, Local)
	_, errRecord := d.Record(nil, 0)
	_, errPipeline := d.Pipeline(PipelineSpec{})
	_, errOpen := d.instance.Open(0)
	for _, err := range []error{r.Run(t.Context()), b.Flush(), d.Fill(b, 0), errBuffer, errRecord, errPipeline, errOpen} {
		wantIs(t, err, ErrClosed)
	}
	r.Close()
	b.Close()
	d.Close()
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		r, b := counter(t, d, 3)
		in, out, data := buffer(t, d, 64, Upload), buffer(t, d, 64, Readback), make([]byte, 4)
		allocations := testing.AllocsPerRun(20, func() {
			ok(t, in.Flush())
			ok(t, d.Write(b, 4, data))
			ok(t, r.Run(t.Context()))
			ok(t, out.Invalidate())
			ok(t, d.Read(b, 0, data))
		})
		if got := binary.LittleEndian.Uint32(data); got != 21*3 {
			t.Errorf("counted to %d, want %d", got, 21*3)
		}
		// The race detector makes sync.Pool drop things at random.
		info, _ := debug.ReadBuildInfo()
		if allocations != 0 && !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			t.Errorf("%v allocations a step", allocations)
		}
	})
}

func TestManyGoroutines(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		var wg sync.WaitGroup
		for n := 1; n <= 4; n++ {
			wg.Go(func() {
				for range 10 {
					r, b := counter(t, d, n)
					ok(t, r.Run(t.Context()))
					wantAll(t, readWords(t, d, b), uint32(n))
					r.Close()
					b.Close()
				}
			})
		}
		wg.Wait()
		if d.Allocated() != 0 {
			t.Errorf("%d bytes are left", d.Allocated())
		}
	})
}

// BenchmarkRun measures the round trip of one tiny dispatch.
func BenchmarkRun(b *testing.B) {
	d := testDevice(b, Options{})
	r, _ := counter(b, d, 1)
	b.ReportAllocs()
	for b.Loop() {
		if err := r.Run(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
