package driver

import (
	"context"
	"slices"
	"testing"
	"time"
)

func TestSectionsAreTimedInOrder(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		b := buffer(t, d, 256, Local)
		ok(t, d.Fill(b, 0))
		adds := func(n int) []Command { return slices.Repeat([]Command{affine(t, d, whole(b), whole(b), 1, 1)}, n) }
		r, err := d.RecordTimed([][]Command{nil, adds(2), adds(2), nil, adds(4), nil}, 3)
		ok(t, err)
		// The first submit has room for half of the next section, and leaves it whole.
		if r.Submits() != 3 {
			t.Errorf("there are %d submits", r.Submits())
		}
		asked := 0
		_, err = r.Time(hooked{t.Context(), func() error {
			if asked++; asked > 1 {
				return context.Canceled
			}
			return nil
		}})
		wantIs(t, err, context.Canceled)
		wantAll(t, readWords(t, d, b), 2)
		for range 2 {
			got, err := r.Time(t.Context())
			ok(t, err)
			var edges []time.Duration
			for _, i := range got {
				edges = append(edges, i.Start, i.End)
			}
			if len(got) != 6 || !slices.IsSorted(edges) || got[1].Start != 0 || got[3].End != got[2].End || got[5].End <= 0 {
				t.Errorf("got %v", got)
			}
		}
		wantAll(t, readWords(t, d, b), 2+2*8)
		d.InjectLoss()
		_, err = r.Time(t.Context())
		wantIs(t, err, ErrDeviceLost)
	})
}

func TestTimingNothing(t *testing.T) {
	r, err := testDevice(t, Options{}).RecordTimed([][]Command{nil}, 0)
	ok(t, err)
	if got, err := r.Time(t.Context()); err != nil || !slices.Equal(got, []Interval{{}}) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestAQueueWithoutTimestamps(t *testing.T) {
	d := testDevice(t, Options{})
	d.Features.Timestamps = false
	_, err := d.RecordTimed(nil, 0)
	wantError(t, err, d.Name, "no timestamps")
}

func TestTheClockWrapsRound(t *testing.T) {
	for _, bits := range []uint32{36, 64} {
		top := uint64(1)<<bits - 1
		stamps := []uint64{top - 9, top, 4, 3, 10}
		clock{bits: bits}.unwrap(stamps)
		if want := []uint64{0, 9, 14, 14, 20}; !slices.Equal(stamps, want) {
			t.Errorf("%d bits: got %v, want %v", bits, stamps, want)
		}
	}
	if got := (clock{period: 52.083}).duration(1000); got != 52083*time.Nanosecond {
		t.Errorf("got %v", got)
	}
}
