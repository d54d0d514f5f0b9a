package gpu

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// launch is a shader over the rows of a value. It becomes several dispatches if the rows together would
// outgrow a binding or a submit. shaders/common.glsl is the other half of this contract.
type launch struct {
	shader string
	// threads is the workgroup's size, and subgroup the subgroup size that the shader needs, if any.
	threads, subgroup int
	// reduces says that the shader includes reduce.glsl.
	reduces bool
	// noSubgroups says that it does so without subgroup operations, even where the device has them.
	noSubgroups bool
	// x and w set the constants of shaders/planes.glsl, and constants those from 12 on.
	x, w planes
	// tall says that some other operand is.
	tall      bool
	constants []uint32
	push      []uint32 // what follows the Rows struct
	views     []view   // the bindings from 1 on

	rows extent
	// step is what a cut between dispatches must be a multiple of, if more than 1.
	step int
	// tile is the rows that share a workgroup. A cut within them would repeat work and shorten nothing.
	tile int
	// groups returns how many workgroups some rows need.
	groups func(rows int) int
	// cost is one row's work in operations, beyond moving its own bytes.
	cost float64
}

// extent is a number of rows: at most count, and in a run the size at index size (or 1, if negative) times multiple.
type extent struct{ count, size, multiple int }

// extentOf divides a value's elements into rows of the given width.
func extentOf(v *ir.Value, width int) extent {
	e := extent{count: v.Layout.Rows * v.Layout.Cols / width, size: v.Extent}
	if e.multiple = e.count; v.Extent >= 0 {
		e.multiple /= v.Shape[0]
	}
	return e
}

func rowsOf(v *ir.Value) extent { return extentOf(v, v.Layout.Cols) }

// view is a binding. With a row size it follows the dispatch's rows; without, it is bound whole.
type view struct {
	driver.Range
	rowBytes int
}

func (v view) written() view {
	v.Write = true
	return v
}

// by makes the view follow rows of that many bytes.
func (v view) by(rowBytes int) view {
	v.rowBytes = rowBytes
	return v
}

func (v view) whole() view { return v.by(0) }

// part returns some of the view's rows, the last of which may be short.
func (v view) part(first, count int) view {
	v.Offset, v.Size = v.Offset+first*v.rowBytes, min(count*v.rowBytes, v.Size-first*v.rowBytes)
	return v
}

func (s *shard) codes() view {
	return view{driver.Range{Buffer: s.memory, Offset: s.offset, Size: s.codeBytes()}, s.codeStride}
}

// operand returns the two bindings of shaders/operand.glsl.
func (c *compiler) operand(s *shard) (codes, blocks view) {
	if !s.format.Quantized() {
		return s.codes(), c.unused()
	}
	return s.codes(), view{Range: driver.Range{Buffer: s.memory, Offset: s.offset + s.blocksAt, Size: s.bytes - s.blocksAt}}
}

// unused stands in for a binding that a shader's constants switch off.
func (c *compiler) unused() view {
	return view{Range: driver.Range{Buffer: c.sizes, Size: c.sizes.Size()}}
}

// perThread sets a launch to give each row that many threads.
func (l launch) perThread(d *device, count int) launch {
	threads := d.wide()
	l.threads, l.groups = threads, func(rows int) int { return codec.CeilDiv(rows*count, threads) }
	return l
}

// perGroup sets a launch to give each row one workgroup, of a size that suits that much work.
func (l launch) perGroup(work, most int) launch {
	l.threads, l.groups = threadsFor(work, 32, most), func(rows int) int { return rows }
	return l
}

// wide is the workgroup size for kernels that have no reason to prefer another.
func (h *hardware) wide() int { return min(256, h.widest()) }

func (h *hardware) widest() int { return min(1024, h.Limits.MaxInvocations, h.Limits.MaxGroupSize[0]) }

// threadsFor returns the least power of two from least on that covers work, or the greatest within most.
func threadsFor(work, least, most int) int {
	threads := least
	for threads < work && 2*threads <= most {
		threads *= 2
	}
	return threads
}

// reducing returns the variant of a shader that includes reduce.glsl.
func (d *device) reducing(shader string) string {
	if d.has(tierSubgroup) {
		return shader + "_subgroup"
	}
	return shader
}

// operationsPerByte weighs memory traffic against arithmetic in a command's cost.
const operationsPerByte = 20

func (c *compiler) commands(label string, l launch) ([]driver.Command, error) {
	pipeline, err := c.pipeline(l)
	if err != nil {
		return nil, err
	}
	for _, v := range l.views {
		l.cost += operationsPerByte * float64(v.rowBytes)
	}
	var commands []driver.Command
	for first, most := 0, c.rowsAtOnce(l); first < l.rows.count; first += most {
		count := min(most, l.rows.count-first)
		command := driver.Command{
			Label: label, Pipeline: pipeline, Bindings: []driver.Range{c.unused().Range}, Cost: l.cost * float64(count),
			// Word 0 of the sizes is 1, for values whose rows are fixed.
			Push: append(words(l.rows.size+1, l.rows.multiple, first, count), l.push...),
		}
		for _, v := range l.views {
			if v.rowBytes > 0 {
				v = v.part(first, count)
			}
			if v.Size > largestBinding(&c.Adapter) {
				return nil, c.outgrown("a value", v.Size)
			}
			command.Bindings = append(command.Bindings, v.Range)
		}
		groups := l.groups(count)
		down := codec.CeilDiv(groups, c.Limits.MaxGroups[0])
		command.Groups = [3]int{codec.CeilDiv(groups, down), down, 1}
		commands = append(commands, command)
	}
	return commands, nil
}

func (d *device) outgrown(what string, bytes int) error {
	return fmt.Errorf("%w: %s needs %d bytes bound at once, and %s can bind %d", ir.ErrOutOfMemory, what, bytes, d.Name, largestBinding(&d.Adapter))
}

// portions yields the first and the count of runs of rows, of which each view can bind a whole one.
func (c *compiler) portions(rows int, views ...view) iter.Seq2[int, int] {
	most := c.rowsAtOnce(launch{views: views, rows: fixedRows(rows)})
	return func(yield func(int, int) bool) {
		for first := 0; first < rows; first += most {
			if !yield(first, min(most, rows-first)) {
				return
			}
		}
	}
}

// rowsAtOnce returns the most rows for one dispatch, cut where every binding stays aligned.
func (c *compiler) rowsAtOnce(l launch) int {
	tile := max(l.tile, 1)
	most, step := max(int(math.Min(c.submitCost()/l.cost, math.MaxInt32)), tile), max(l.step, 1)
	for _, v := range l.views {
		if v.rowBytes > 0 {
			most = min(most, largestBinding(&c.Adapter)/v.rowBytes)
			step = c.alignedStep(step, v.rowBytes)
		}
	}
	if most >= l.rows.count {
		return l.rows.count
	}
	if most > tile {
		most -= most % tile
	}
	return max(most-most%step, step)
}

// alignedStep returns the least multiple of step rows that a binding may start at.
func (d *device) alignedStep(step, rowBytes int) int {
	for step*rowBytes%d.Limits.OffsetAlignment != 0 {
		step *= 2
	}
	return step
}

// parts returns reduce.glsl's constant of that name. Other shaders get one value, so that tiers share their pipelines.
func (d *device) parts(l launch) int {
	switch {
	case !l.reduces:
		return 1
	case d.has(tierSubgroup) && !l.noSubgroups:
		// Some drivers run narrower subgroups than they advertise, so there is room for the narrowest there are.
		return codec.CeilDiv(l.threads, min(d.Subgroup.MinSize, 4))
	}
	return l.threads
}

func (c *compiler) pipeline(l launch) (*driver.Pipeline, error) {
	code, err := c.shader(l.shader)
	if err != nil {
		return nil, err
	}
	ragged, tall := max(l.x.host.Cols, l.w.host.Cols)%chunk != 0, l.tall || l.x.tall() || l.w.tall()
	return c.Pipeline(driver.PipelineSpec{
		Name: l.shader, SPIRV: code, Bindings: 1 + len(l.views), SubgroupSize: l.subgroup,
		Constants: slices.Concat(words(l.threads, c.parts(l), flag(ragged)+2*flag(tall)), l.w.constants(), l.x.constants(), words(l.w.format.Super), l.constants),
	})
}
