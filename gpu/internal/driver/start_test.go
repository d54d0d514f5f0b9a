package driver

import "testing"

// The validation layer reports a barrier that is missing between submits, and a command buffer that is reused too soon.
func TestStartedRunsFollowEachOther(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		x, y := buffer(t, d, 4000, Local), buffer(t, d, 4000, Local)
		var runs [2]*Recording
		for i := range runs {
			runs[i] = record(t, d, float64(i), affine(t, d, whole(y), whole(x), 3, uint32(i)), affine(t, d, whole(x), whole(y), 3, 1))
		}
		ok(t, d.Fill(x, 0))
		want := uint32(0)
		for i := range uint32(7) {
			ok(t, runs[i%2].Start(t.Context()))
			want = (want*3+i%2)*3 + 1
		}
		ok(t, runs[1].Wait())
		if !runs[0].started || runs[1].Submits() != 2 {
			t.Error("the later run was waited for too, or neither has two submits")
		}
		wantAll(t, readWords(t, d, x), want)
		ok(t, runs[0].Start(t.Context())) // and is under way when the device closes
	})
}
