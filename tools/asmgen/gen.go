package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The sizes of package kernel, in bytes. A line of a panel is two registers, called its halves.
const (
	line    = 64
	half    = 32
	quads   = 8
	block   = 32
	trailer = 8
	affine  = 2 * line
)

// The values of tensor.DType and tensor.Shift that a routine branches on.
const (
	f16Code  = 11
	bf16Code = 12

	zeroPointShift = 1
	offsetShift    = 2
)

// walk is the parameter that holds a kernel.Walk.
const walk = "walk struct{ Group int; Stretch, Scale, Shift, Super uint8 }"

type (
	op  = operand.Op
	mem = operand.Mem
	u8  = operand.U8
	gp  = reg.Register
	vec = reg.VecPhysical
)

// Vector registers are chosen by hand, because the allocator would spill into those that only AVX-512 has.
func y(i int) vec {
	return [...]vec{
		reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7,
		reg.Y8, reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13, reg.Y14, reg.Y15,
	}[i]
}

func at(base gp, offset int) mem { return mem{Base: base, Disp: offset} }

func imm(n int) op { return operand.I32(n) }

// gen adds loops and constants to avo's instructions, whose operands come in Go's order: the result is last.
type gen struct {
	*build.Context
	constants map[[8]uint32]mem
	labels    int
	avx512    bool
}

// function emits a routine whose name ends in that of its instruction set.
func (g *gen) function(name, signature string, body func()) {
	g.Function(name + map[bool]string{false: "AVX2", true: "AVX512"}[g.avx512])
	g.Attributes(attr.NOSPLIT)
	g.Pragma("noescape")
	g.SignatureExpr("func" + signature)
	g.labels = 0
	body()
	g.VZEROUPPER()
	g.RET()
}

func (g *gen) arg(name string) gp { return g.Load(g.Param(name), g.GP64()) }

func (g *gen) base(name string) gp { return g.Load(g.Param(name).Base(), g.GP64()) }

func (g *gen) length(name string) gp { return g.Load(g.Param(name).Len(), g.GP64()) }

// broadcast fills v with a float32 argument.
func (g *gen) broadcast(name string, v vec) { g.VBROADCASTSS(g.address(name), v) }

func (g *gen) address(name string) mem {
	b, err := g.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return b.Addr
}

// field returns the place of a field of the walk.
func (g *gen) field(name string) mem {
	b, err := g.Param("walk").Field(name).Resolve()
	if err != nil {
		panic(err)
	}
	return b.Addr
}

func (g *gen) result(index int) mem {
	b, err := g.ReturnIndex(index).Resolve()
	if err != nil {
		panic(err)
	}
	return b.Addr
}

func (g *gen) copyOf(r gp) gp {
	c := g.GP64()
	g.MOVQ(r, c)
	return c
}

func (g *gen) advance(r gp, bytes int) { g.ADDQ(imm(bytes), r) }

func (g *gen) zero(vs ...vec) {
	for _, v := range vs {
		g.Context.VPXOR(v.AsY(), v.AsY(), v.AsY())
	}
}

// table returns a constant vector. A wide one has the words twice.
func (g *gen) table(words [8]uint32) mem {
	if _, ok := g.constants[words]; !ok {
		g.constants[words] = g.StaticGlobal(fmt.Sprint("constant", len(g.constants)))
		g.DataAttributes(attr.RODATA | attr.NOPTR)
		for i := 0; i < 2*len(words)/g.halves(); i += 2 {
			g.AppendDatum(operand.U64(uint64(words[i%8]) | uint64(words[i%8+1])<<32))
		}
	}
	return g.constants[words]
}

func (g *gen) dwords(v uint32) mem { return g.table([8]uint32{v, v, v, v, v, v, v, v}) }

func (g *gen) words(v uint32) mem { return g.dwords(v * 0x10001) }

func (g *gen) bytes(v uint32) mem { return g.dwords(v * 0x1010101) }

func (g *gen) floats(v float32) mem { return g.dwords(math.Float32bits(v)) }

// picker returns the shuffle that makes each dword from its own bytes, as listed in pattern. 0x80 gives zero.
func (g *gen) picker(pattern uint32) mem {
	var words [8]uint32
	for i := range words {
		words[i] = pattern + uint32(i%4)*0x04040404
	}
	return g.table(words)
}

func (g *gen) label() operand.LabelRef {
	g.labels++
	return operand.LabelRef(fmt.Sprint("l", g.labels))
}

// while emits a loop that takes step from count for as long as it can, and leaves the remainder.
func (g *gen) while(count gp, step int, body func()) {
	top, end := g.label(), g.label()
	g.CMPQ(count, imm(step))
	g.JL(end)
	g.Label(string(top))
	body()
	g.SUBQ(imm(step), count)
	g.CMPQ(count, imm(step))
	g.JGE(top)
	g.Label(string(end))
}

// unless emits body for when the jump is not taken.
func (g *gen) unless(jump func(op), body func()) {
	end := g.label()
	jump(end)
	body()
	g.Label(string(end))
}

// either emits one body for when the jump is not taken, and another for when it is.
func (g *gen) either(jump func(op), notTaken, taken func()) {
	end := g.label()
	g.unless(jump, func() { notTaken(); g.JMP(end) })
	taken()
	g.Label(string(end))
}

// fold combines the lanes of v, leaving the result in each.
func (g *gen) fold(v, spare vec, combine func(a, b, dst op)) {
	if v.Size() == line {
		g.VSHUFF64X2(u8(0x4E), v, v, spare)
		combine(spare, v, v)
		v, spare = y(int(v.PhysicalIndex())), y(int(spare.PhysicalIndex()))
	}
	g.VPERM2F128(u8(1), v, v, spare)
	combine(spare, v, v)
	for _, order := range []u8{0x4E, 0xB1} {
		g.VPSHUFD(order, v, spare)
		combine(spare, v, v)
	}
}

// plain drops the optional operands of an instruction.
func plain(instruction func(...op)) func(a, b, dst op) {
	return func(a, b, dst op) { instruction(a, b, dst) }
}
