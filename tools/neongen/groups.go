package main

// groupReader follows a panel's planes of scales and of zero points or offsets, for matVecInt.
type groupReader struct {
	*gen
	weights        weights
	scales, shifts plane
	// Left counts the stretches that remain of the group, and the others are the walk's.
	left, group, kind, shift, super gp
	// With two levels, shared holds a line for each plane: its record's f16, as f32. Members counts the groups that remain.
	shared, members gp
	// spare starts four registers.
	spare vec
}

// plane is a place in a plane, and the first of the four registers that it fills.
type plane struct {
	next gp
	to   vec
}

func (g *gen) groupReader(w weights, scales, shifts, spare vec) groupReader {
	r := groupReader{
		gen: g, weights: w, scales: plane{g.base("scales"), scales}, shifts: plane{g.base("zeros"), shifts},
		left: g.fresh("MOVD", "ZR"), group: g.arg("walk_Group"), kind: g.field("Scale"), shift: g.field("Shift"), super: g.field("Super"),
		shared: g.local(2 * line), members: g.fresh("MOVD", "ZR"), spare: spare,
	}
	// A symmetric matrix has only these zero points.
	r.zeroPoints()
	return r
}

func (r groupReader) zeroPoints() {
	if r.widenFloats(uint8Code, r.shifts.to, r.shifts.next, 0); r.weights == signed {
		r.signZeros(r.shifts.to)
	}
}

// next starts a stretch, and loads the scales and shifts if that starts a group.
func (r groupReader) next() {
	r.countDown(r.left, r.group, func() {
		r.either(r.super, 0, func(oneLevel bool) {
			if oneLevel {
				r.oneLevel()
			} else {
				r.twoLevels()
			}
		})
	})
}

// countDown emits body for the first of every period times that it is reached.
func (r groupReader) countDown(left, period gp, body func()) {
	r.emit("SUBS $1, %s", left)
	r.unless("BGE", func() {
		r.emit("SUB $1, %s, %s", period, left)
		body()
	})
}

// planes emits read for the scales, and for any offsets.
func (r groupReader) planes(size int, read func(p plane, shared int)) {
	step := func(p plane, shared int) {
		r.prefetch(p.next, lookAhead/4)
		read(p, shared)
		r.advance(p.next, 16*size)
	}
	step(r.scales, 0)
	r.when(r.shift, offsetShift, func() { step(r.shifts, line) })
}

func (r groupReader) oneLevel() {
	read := func(code floatCode) {
		r.planes(code.size, func(p plane, _ int) { r.widenFloats(code, p.to, p.next, 0) })
	}
	r.either(r.kind, f16Code, func(isF16 bool) {
		if isF16 {
			read(f16)
			return
		}
		r.either(r.kind, bf16Code, func(isBF16 bool) { read(map[bool]floatCode{true: bf16, false: f32}[isBF16]) })
	})
	r.when(r.shift, zeroPointShift, func() {
		r.zeroPoints()
		r.advance(r.shifts.next, 16)
	})
}

func (r groupReader) twoLevels() {
	r.countDown(r.members, r.super, func() {
		r.planes(f16.size, func(p plane, shared int) {
			r.widenFloats(f16, r.spare, p.next, 0)
			r.store(r.spare, 4, r.shared, shared)
		})
	})
	r.planes(1, func(p plane, shared int) {
		r.load(r.spare, 4, r.shared, shared)
		r.multiples(p.to, r.spare, p.next)
	})
}
