package runtime

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/measure"
	"github.com/vkquant/vkquant/tensor"
)

// ledger remembers what was written to the device. Each kernel is checked on the inputs that it finds,
// so nothing else would show that a stray write or a bad transfer had changed them.
type ledger struct {
	values map[string]uint32
	rows   map[string]map[int32]uint32 // of each pool
}

func newLedger() ledger {
	return ledger{values: map[string]uint32{}, rows: map[string]map[int32]uint32{}}
}

func checksum(t *tensor.Tensor) (sum uint32) {
	for _, plane := range [][]byte{t.Data, t.Scales, t.Zeros} {
		sum = crc32.Update(sum, crc32.IEEETable, plane)
	}
	return sum
}

func (l ledger) start(inputs map[string]*tensor.Tensor) {
	clear(l.values)
	for name, t := range inputs {
		l.values[name] = checksum(t)
	}
}

// step notes a step's result, and reports an input that is no longer what was written. Each change is reported once.
func (l ledger) step(s *ir.Step, in []tensor.Source, result *tensor.Tensor) (damage error) {
	note := func(name string) {
		damage = fmt.Errorf("its input %s changed after it was written: a transfer or an earlier kernel wrote outside its own result", name)
	}
	if _, stores := s.Op.(ir.Store); !stores {
		l.values[s.Output.Name] = checksum(result)
	} else if l.rows[s.Output.Name] == nil {
		l.rows[s.Output.Name] = map[int32]uint32{}
	}
	for i, v := range s.Inputs {
		if v.Source != nil {
			continue
		}
		t := in[i].(*tensor.Tensor)
		rows := l.rows[v.Name]
		if rows == nil {
			// A variable is taken as it is when a run first reads it.
			was, known := l.values[v.Name]
			if l.values[v.Name] = checksum(t); known && was != l.values[v.Name] {
				note(v.Name)
			}
			continue
		}
		rowSum := func(r int32) uint32 { return crc32.ChecksumIEEE(poolRow(t, r)) }
		if v == s.Output {
			for _, slot := range indices(in[2]) {
				rows[slot] = rowSum(slot)
			}
		}
		for _, r := range slices.Sorted(maps.Keys(rows)) {
			if sum := rowSum(r); sum != rows[r] {
				rows[r] = sum
				note(fmt.Sprintf("%s (row %d)", v.Name, r))
			}
		}
	}
	return damage
}

func indices(src tensor.Source) []int32 { return codec.View[int32](src.(*tensor.Tensor).Data) }

func poolRow(pool *tensor.Tensor, r int32) []byte {
	size := len(pool.Data) / pool.Shape[0]
	return pool.Data[int(r)*size:][:size]
}

// poolValues returns the values in some rows of a pool.
func poolValues[T int | int32](pool *tensor.Tensor, rows []T) []float32 {
	kept := &tensor.Tensor{Format: pool.Format, Shape: []int{len(rows), pool.Shape[1]}}
	for _, r := range rows {
		kept.Data = append(kept.Data, poolRow(pool, int32(r))...)
	}
	values, _ := kept.Float32()
	return values
}

// written returns the values that a step wrote: its whole result, but for a Store only the rows that it was given.
func written(op ir.Op, result *tensor.Tensor, in []tensor.Source) []float32 {
	if _, stores := op.(ir.Store); stores {
		return poolValues(result, indices(in[2]))
	}
	values, _ := result.Float32() // every tensor here has passed Layout
	return values
}

// tameExponent keeps a sum of squares, or a score of attention, within the range of f32.
const tameExponent = 50

// allTame reports whether the computed values that a step reads are all finite and below 2^tameExponent.
func allTame(s *ir.Step, in []tensor.Source) bool {
	var census measure.Census
	tensors := make([]*tensor.Tensor, len(in))
	for i, src := range in {
		tensors[i], _ = src.(*tensor.Tensor)
	}
	for i, v := range s.Inputs {
		if op, attends := s.Op.(ir.Attention); attends && v.Buffer != nil && v.Source == nil {
			census.Add(poolValues(tensors[i], bound.VisibleRows(op, tensors)))
		} else if v.Source == nil && v != s.Output {
			census.Add(written(nil, tensors[i], nil))
		}
	}
	least, counts := census.Binades()
	return census.NaNs+census.Infs == 0 && least+len(counts) <= tameExponent
}
