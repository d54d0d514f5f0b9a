package split

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// World is the processes of a job, which are a rank each. All make the same calls in the same order.
type World struct {
	collective.Group
	hosts   []string
	devices []ir.Info
	// inputs holds rank 0's during a run, and call is the run's with them.
	inputs []int32
	call   ir.Call
}

// Meet learns which ranks of a group share a machine.
func Meet(ctx context.Context, group collective.Group) (*World, error) {
	w := &World{Group: group}
	host, _ := os.Hostname() // without names, all count as one machine
	var err error
	w.hosts, err = Share(ctx, w, host)
	return w, err
}

// Neighbours returns this rank's place among those on its machine, and their number.
func (w *World) Neighbours() (place, count int) {
	for rank, host := range w.hosts {
		if rank == w.Rank() {
			place = count
		}
		if host == w.hosts[w.Rank()] {
			count++
		}
	}
	return place, count
}

// Join returns the device that this rank's makes with those of the others. Closing the result closes own.
func (w *World) Join(ctx context.Context, own ir.Device) (_ ir.Device, err error) {
	if w.devices, err = Share(ctx, w, own.Info()); err != nil {
		return nil, err
	}
	return &device{strategy: ByTensor(w.Size()), ranks: []*rank{{w.Rank(), own, w.Group}}, world: w}, nil
}

// Share gives every rank the values of all, in order.
func Share[T any](ctx context.Context, w *World, own T) ([]T, error) {
	text, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	lengths, counts, total := make([]int32, w.Size()), slices.Repeat([]int{4}, w.Size()), 0
	if err := w.Gather(ctx, codec.Bytes([]int32{int32(len(text))}), codec.Bytes(lengths), counts); err != nil {
		return nil, err
	}
	for rank, length := range lengths {
		counts[rank], total = int(length), total+int(length)
	}
	all, values := make([]byte, total), make([]T, w.Size())
	err = w.Gather(ctx, text, all, counts)
	for rank := 0; err == nil && rank < len(values); rank++ {
		err, all = json.Unmarshal(all[:counts[rank]], &values[rank]), all[counts[rank]:]
	}
	return values, err
}

var errDifferentWork = errors.New("the ranks are not doing the same work: give each the same command, options, model files and sizes of input")

// Alike gives all ranks an error unless they have the same mark.
func (w *World) Alike(ctx context.Context, mark string) error {
	marks, err := Share(ctx, w, sha256.Sum256([]byte(mark)))
	if err == nil && len(slices.Compact(marks)) > 1 {
		return errDifferentWork
	}
	return err
}

// Fingerprint tells a tensor from that of another revision or quantizing method. It reads only the first row, as a
// rank should read no more than its part. Shards have none, and are told apart by their set.
func Fingerprint(src tensor.Source) (sum uint32, err error) {
	_, l, err := slab.Layout(src)
	if _, stored := src.(*Stored); err != nil || stored || l.Rows == 0 {
		return 0, err
	}
	row, err := slab.Read(src, 0, 1)
	if err != nil {
		return 0, err
	}
	return crc32.ChecksumIEEE(slices.Concat(row.Data, row.Scales, row.Zeros)), nil
}

// kinds lists the errors that keep their identity from one process to another.
func kinds() []error {
	return []error{ir.ErrDeviceLost, ir.ErrOutOfMemory, ir.ErrClosed, context.Canceled, context.DeadlineExceeded}
}

// fault is a rank's error, as the others learn of it.
type fault struct {
	Text string
	Kind int
}

func (f *fault) Error() string { return f.Text }

func (f *fault) Unwrap() error {
	if f.Kind < 0 {
		return nil
	}
	return kinds()[f.Kind]
}

// Agree gives all ranks the same error if any has one, so that they all go on, retry or stop together.
func (w *World) Agree(ctx context.Context, own error) error {
	failed, mine := []float32{0}, (*fault)(nil)
	if own != nil {
		failed[0], mine = 1, &fault{own.Error(), slices.IndexFunc(kinds(), func(kind error) bool { return errors.Is(own, kind) })}
	}
	if err := w.Max(ctx, failed); err != nil || failed[0] == 0 {
		return gravest([]error{own, err})
	}
	faults, err := Share(ctx, w, mine)
	if err != nil {
		return gravest([]error{own, err})
	}
	var errs []error
	for rank, f := range faults {
		if f != nil {
			errs = append(errs, fmt.Errorf("rank %d: %w", rank, f))
		}
	}
	return gravest(errs)
}

// lead returns a call with the inputs of rank 0, so that a random seed need not be shared.
// It checks first that all ranks are making the same call, since they would otherwise wait for each other in vain.
func (w *World) lead(ctx context.Context, mark uint32, call *ir.Call) (*ir.Call, error) {
	w.inputs = w.inputs[:0]
	for _, size := range call.Sizes {
		w.inputs = append(w.inputs, int32(size))
	}
	sum := float32(crc32.Update(mark, crc32.IEEETable, codec.Bytes(w.inputs)) >> 8) // which an f32 holds exactly
	bounds := []float32{sum, -sum}
	if err := w.Max(ctx, bounds); err != nil {
		return nil, err
	}
	if bounds[0] != -bounds[1] {
		return nil, errDifferentWork
	}
	w.inputs = w.inputs[:0]
	for _, in := range call.Inputs {
		w.inputs = append(w.inputs, codec.View[int32](in)...)
	}
	rest := codec.Bytes(w.inputs)
	err := w.Broadcast(ctx, rest)
	w.call = ir.Call{Sizes: call.Sizes, Inputs: w.call.Inputs[:0], Outputs: call.Outputs}
	for _, in := range call.Inputs {
		w.call.Inputs, rest = append(w.call.Inputs, rest[:len(in)]), rest[len(in):]
	}
	return &w.call, err
}
