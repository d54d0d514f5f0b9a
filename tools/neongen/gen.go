package main

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"math"
	"slices"
	"strings"
)

// The sizes of package kernel, in bytes. A line of a panel is four registers, called its quarters.
const (
	line    = 64
	quarter = 16
	block   = 32
	half    = block / 2
	trailer = 8
	affine  = 2 * line
	// lookAhead is how far ahead a stream of weights is fetched.
	lookAhead = 1024
)

// The values of tensor.DType and tensor.Shift that a routine branches on.
const (
	f16Code  = 11
	bf16Code = 12

	zeroPointShift = 1
	offsetShift    = 2
)

type (
	// vec is the number of a vector register.
	vec int
	// gp is the name of a general register.
	gp string
)

// temp holds nothing for longer than a few instructions.
const temp gp = "R0"

type file struct{ code, stubs bytes.Buffer }

// gen writes one routine. Its body chooses vector registers from 0 up, and constants take them from 31 down.
type gen struct {
	body bytes.Buffer
	// places holds the offsets of the arguments, their parts and the results, by the names that go vet expects.
	places            map[string]int64
	constants         [][2]uint64
	highest           vec
	registers, labels int
	frame             int
}

// function emits a routine whose name ends in NEON.
func (f *file) function(name, signature string, body func(g *gen)) {
	g := &gen{places: map[string]int64{}}
	size, flags := g.layOut(signature), "NOSPLIT, "
	if body(g); g.highest >= vec(32-len(g.constants)) {
		panic(name + " overwrites its constants")
	}
	if g.frame > 8*line {
		flags = ""
	}
	fmt.Fprintf(&f.stubs, "\n//go:noescape\nfunc %sNEON%s\n", name, signature)
	fmt.Fprintf(&f.code, "\n// func %[1]sNEON%[2]s\nTEXT ·%[1]sNEON(SB), %[3]s$%[4]d-%[5]d\n", name, signature, flags, g.frame, size)
	for i, c := range g.constants {
		fmt.Fprintf(&f.code, "\tVMOVQ $0x%016x, $0x%016x, V%d\n", c[0], c[1], 31-i)
	}
	fmt.Fprintf(&f.code, "%s\tRET\n", &g.body)
}

// layOut fills places, and returns the size of the arguments and results.
func (g *gen) layOut(signature string) (size int64) {
	aliases := strings.NewReplacer("Vector", "[16]float32", "Affine", "[2][16]float32",
		"Walk", "struct{ Group int; Stretch, Scale, Shift, Super uint8 }")
	parsed, err := types.Eval(token.NewFileSet(), nil, token.NoPos, "func"+aliases.Replace(signature))
	if err != nil {
		panic(err)
	}
	sizes, s := types.SizesFor("gc", "arm64"), parsed.Type.(*types.Signature)
	for _, list := range []*types.Tuple{s.Params(), s.Results()} {
		align := int64(8)
		for v := range list.Variables() {
			align = max(align, sizes.Alignof(v.Type()))
			size, align = (size+align-1)&-align, 1
			switch g.places[v.Name()] = size; t := v.Type().(type) {
			case *types.Slice:
				g.places[v.Name()+"_base"], g.places[v.Name()+"_len"] = size, size+8
			case *types.Struct:
				for i, offset := range sizes.Offsetsof(slices.Collect(t.Fields())) {
					g.places[v.Name()+"_"+t.Field(i).Name()] = size + offset
				}
			}
			size += sizes.Sizeof(v.Type())
		}
	}
	return size
}

// emit writes a line in Go's syntax, where the result comes last.
func (g *gen) emit(format string, args ...any) { fmt.Fprintf(&g.body, "\t"+format+"\n", args...) }

func (g *gen) writes(v vec) { g.highest = max(g.highest, v) }

func (g *gen) place(name string) string { return fmt.Sprintf("%s+%d(FP)", name, g.places[name]) }

// register returns a new register. R18 belongs to the platform, and those from R27 on to Go.
func (g *gen) register() gp {
	if g.registers++; g.registers == 18 {
		g.registers++
	}
	if g.registers > 26 {
		panic("out of registers")
	}
	return gp(fmt.Sprint("R", g.registers))
}

func (g *gen) fresh(move string, source any) gp {
	r := g.register()
	g.emit("%s %s, %s", move, source, r)
	return r
}

func (g *gen) arg(name string) gp { return g.fresh("MOVD", g.place(name)) }

func (g *gen) base(name string) gp { return g.arg(name + "_base") }

func (g *gen) length(name string) gp { return g.arg(name + "_len") }

// field returns one of the walk's bytes.
func (g *gen) field(name string) gp { return g.fresh("MOVBU", g.place("walk_"+name)) }

// stride returns an argument that counts f32, in bytes.
func (g *gen) stride(name string) gp {
	r := g.arg(name)
	g.emit("LSL $2, %s", r)
	return r
}

// local returns the address of the routine's one buffer, which starts a cache line.
func (g *gen) local(size int) gp {
	r := g.register()
	g.frame = size + 2*line
	g.emit("ADD $%d, RSP, %s", 2*line-1, r)
	g.emit("AND $%d, %s", -line, r)
	return r
}

// broadcast fills v with a float32 argument.
func (g *gen) broadcast(name string, v vec) {
	g.emit("FMOVS %s, F%d", g.place(name), v)
	g.emit("VDUP V%d.S[0], V%[1]d.S4", v)
}

func (g *gen) set(r, source gp) { g.emit("MOVD %s, %s", source, r) }

func (g *gen) advance(r gp, bytes int) { g.emit("ADD $%d, %s", bytes, r) }

func (g *gen) skip(r, bytes gp) { g.emit("ADD %s, %s", bytes, r) }

func (g *gen) prefetch(p gp, offset int) { g.emit("PRFM %d(%s), PLDL1KEEP", offset, p) }

// load fills count registers from first on.
func (g *gen) load(first, count vec, p gp, offset int) {
	g.writes(first + count - 1)
	for ; count >= 2; first, count, offset = first+2, count-2, offset+2*quarter {
		g.emit("FLDPQ %d(%s), (F%d, F%d)", offset, p, first, first+1)
	}
	if count == 1 {
		g.emit("FMOVQ %d(%s), F%d", offset, p, first)
	}
}

func (g *gen) store(first, count vec, p gp, offset int) {
	for ; count >= 2; first, count, offset = first+2, count-2, offset+2*quarter {
		g.emit("FSTPQ (F%d, F%d), %d(%s)", first, first+1, offset, p)
	}
	if count == 1 {
		g.emit("FMOVQ F%d, %d(%s)", first, offset, p)
	}
}

// take loads 4, 8 or 16 bytes, and steps over them.
func (g *gen) take(v vec, p gp, size int) {
	g.writes(v)
	g.emit("FMOV%c.P %d(%s), F%d", "SDQ"[size/8], size, p, v)
}

// put stores the first 1, 2, 4, 8 or 16 bytes of v, and steps over them.
func (g *gen) put(v vec, p gp, size int) {
	if size < 4 {
		g.emit("VST1.P V%d.%c[0], %d(%s)", v, "BH"[size/2], size, p)
	} else {
		g.emit("FMOV%c.P F%d, %d(%s)", "SDQ"[size/8], v, size, p)
	}
}

// table returns a register that holds a constant throughout the routine.
func (g *gen) table(low, high uint64) vec {
	c := [2]uint64{low, high}
	if !slices.Contains(g.constants, c) {
		g.constants = append(g.constants, c)
	}
	return vec(31 - slices.Index(g.constants, c))
}

func (g *gen) words(v uint32) vec { return g.table(uint64(v)*(1<<32+1), uint64(v)*(1<<32+1)) }

func (g *gen) bytes(v int) vec { return g.words(uint32(v) * 0x01010101) }

func (g *gen) floats(v float32) vec { return g.words(math.Float32bits(v)) }

func (g *gen) label() string {
	g.labels++
	return fmt.Sprint("l", g.labels)
}

func (g *gen) mark(label string) { fmt.Fprintf(&g.body, "%s:\n", label) }

// while emits a loop that takes step from count for as long as it can, and leaves the remainder.
func (g *gen) while(count gp, step int, body func()) {
	top := g.label()
	g.emit("SUBS $%d, %s", step, count)
	g.unless("BLT", func() {
		g.mark(top)
		body()
		g.emit("SUBS $%d, %s", step, count)
		g.emit("BGE %s", top)
	})
	g.advance(count, step)
}

// repeat emits a loop that takes step from a count that is a positive multiple of it.
func (g *gen) repeat(count gp, step int, body func()) {
	top := g.label()
	g.mark(top)
	body()
	g.emit("SUBS $%d, %s", step, count)
	g.emit("BGT %s", top)
}

// unless emits body for when the branch is not taken.
func (g *gen) unless(branch string, body func()) {
	end := g.label()
	g.emit("%s %s", branch, end)
	body()
	g.mark(end)
}

// when emits body for when r holds value.
func (g *gen) when(r gp, value int, body func()) {
	g.emit("CMP $%d, %s", value, r)
	g.unless("BNE", body)
}

// either emits body(true) for when r holds value, and body(false) for when it does not.
func (g *gen) either(r gp, value int, body func(equal bool)) {
	end := g.label()
	g.when(r, value, func() {
		body(true)
		g.emit("B %s", end)
	})
	body(false)
	g.mark(end)
}
