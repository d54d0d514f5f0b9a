// Reads one matrix, laid out as planes.glsl says. Include it once for each, after defining:
//   OP(name)    name with the operand's prefix, x or w
//   BINDING     the first of its two bindings
//   PLANES      its Planes
//   FIRST_ROW   the row at which its codes are bound; its blocks are bound whole
// The push constants must have k, the row length.

layout(binding = BINDING) readonly buffer OP(Words) { uint OP(words)[]; };
layout(binding = BINDING) readonly buffer OP(Vectors) { uvec4 OP(vectors)[]; };
layout(binding = BINDING + 1) readonly buffer OP(Blocks) { uint OP(blocks)[]; };

const uint OP(BITS) = BITS_OF(OP(CODE));
// An aligned run of 32 codes has one block, or two if HALVES. Fine blocks can end anywhere in it.
const bool OP(HALVES) = OP(GROUP) == 16;
const bool OP(FINE) = OP(GROUP) % 32 != 0 && !OP(HALVES);
// Whether a block can end within a quad, so that each element looks up its own.
const bool OP(SINGLY) = OP(GROUP) % 4 != 0;

uint OP(BlockRow)(uint row) { return (FIRST_ROW + row) / (TALL ? PLANES.blockRows : 1) * PLANES.blockStride; }

uint OP(Block)(uint k) { return OP(GROUP) == 0 ? 0 : (OP(SINGLY) ? min(k, p.k - 1) : k) / max(OP(GROUP), 1); }

// Where a block's record starts among its row's bytes, and where its own int8 lie, with two levels of scales.
uvec2 OP(Record)(uint k) {
    uint block = OP(Block)(k), each = OP(OFFSETS) ? 2 : 1, groups = max(OP(SUPER), 1);
    return block / groups * each * (2 + groups) + uvec2(0, each * (2 + block % groups));
}

// The block at column k, or the one after if next is 1, which needs an even block at k. Asked for in that way,
// the two share their loads.
Packed OP(Packed)(uint row, uint k, uint next) {
    uint block = OP(Block)(k), at = OP(BlockRow)(row);
    Packed raw = Packed(uvec2(0), OP(ZEROS) ? OP(blocks)[at + PLANES.zerosAt + block / 4] : 0);
    if (OP(SCALE) == 0) return raw;
    if (OP(SUPER) != 0) {
        raw.factors = uvec2(OP(blocks)[at + OP(Record)(k).x / 4], OP(blocks)[at + OP(Record)(k).y / 4]);
    } else if (OP(SCALE) == F32) {
        at += (OP(OFFSETS) ? 2 : 1) * (block + next);
        raw.factors = uvec2(OP(blocks)[at], OP(OFFSETS) ? OP(blocks)[at + 1] : 0);
    } else {
        raw.factors.x = OP(blocks)[at + (OP(OFFSETS) ? block + next : block / 2)];
    }
    return raw;
}

// The scale and offset in what Packed gave for the same k and next.
vec2 OP(FactorsOf)(Packed raw, uint k, uint next) {
    if (OP(SCALE) == 0) return vec2(1, 0);
    if (OP(SUPER) != 0) {
        uvec2 fields = raw.factors >> OP(Record)(k) % 4 * 8;
        int minor = int(fields.y >> (OP(OFFSETS) ? 16 : 8) * next);
        return vec2(times(exactHalf(fields.x), float(bitfieldExtract(minor, 0, 8))),
                    OP(OFFSETS) ? times(exactHalf(fields.x >> 16), float(bitfieldExtract(minor, 8, 8))) : 0.0);
    }
    if (OP(SCALE) == F32) return uintBitsToFloat(raw.factors);
    uint bits = OP(OFFSETS) ? raw.factors.x : raw.factors.x >> (OP(Block)(k) % 2 + next) * 16;
    vec2 both = OP(SCALE) == F16 ? vec2(exactHalf(bits), exactHalf(bits >> 16)) : uintBitsToFloat(uvec2(bits << 16, bits & 0xFFFF0000u));
    return vec2(both.x, OP(OFFSETS) ? both.y : 0.0);
}

int OP(ZeroOf)(Packed raw, uint k, uint next) { return bitfieldExtract(int(raw.zero), int((OP(Block)(k) % 4 + next) * 8), 8); }

vec2 OP(Factors)(uint row, uint k, uint next) { return OP(FactorsOf)(OP(Packed)(row, k, next), k, next); }

float OP(Scale)(uint row, uint k) { return OP(Factors)(row, k, 0).x; }

int OP(Zero)(uint row, uint k) { return OP(ZEROS) ? OP(ZeroOf)(OP(Packed)(row, k, 0), k, 0) : 0; }

const bool OP(IN_FOURS) = OP(BITS) % 4 != 0;

// Of rows that go in fours, the vector with word i of the run at column k.
uint OP(Vector)(uint row, uint k, uint i) { return row / 4 * PLANES.codeStride + i * ceilDiv(p.k, 32) + k / 32; }

// The quad at column k, a multiple of 4.
uvec4 OP(Quad)(uint row, uint k) {
    uint word = k % 32 * OP(BITS) / 32, at = row * PLANES.codeStride + k / 32 * OP(BITS) + word;
    if (OP(BITS) == 32) {
        if (!RAGGED) return OP(vectors)[at / 4];
        uvec4 raw = uvec4(0);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (k + i < p.k) raw[i] = OP(words)[at + i];
        }
        return raw;
    }
    if (OP(BITS) == 16) return uvec4(OP(words)[at], OP(words)[at + 1], 0, 0);
    if (!OP(IN_FOURS)) return uvec4(OP(words)[at] >> (OP(BITS) == 4 ? k % 8 : 0), 0, 0, 0);
    uint shift = k * OP(BITS) % 32, raw = OP(words)[4 * OP(Vector)(row, k, word) + row % 4] >> shift;
    if (8 % OP(BITS) != 0 && shift + 4 * OP(BITS) > 32) raw |= OP(words)[4 * OP(Vector)(row, k, word + 1) + row % 4] << (32 - shift);
    return uvec4(raw, 0, 0, 0);
}

// The count codes at column k, a multiple of count. They must be 32 codes, or 128 or 256 bits.
Run OP(Run)(uint row, uint k, uint count) {
    if (OP(BITS) == 32) return Run(OP(Quad)(row, k), OP(Quad)(row, k + 4));
    Run run = Run(uvec4(0), uvec4(0));
    if (!OP(IN_FOURS)) {
        uint at = row * (PLANES.codeStride / 4) + k / count * (count * OP(BITS) / 128);
        run.low = OP(vectors)[at];
        if (count * OP(BITS) > 128) run.high = OP(vectors)[at + 1];
        return run;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (i < OP(BITS)) run.low[i] = OP(words)[4 * OP(Vector)(row, k, i) + row % 4];
        if (i + 4 < OP(BITS)) run.high[i] = OP(words)[4 * OP(Vector)(row, k, i + 4) + row % 4];
    }
    return run;
}

// Run for the four rows from a multiple of 4 on, in 16-byte loads alone. Those beyond row last hold anything.
Run[4] OP(FourRuns)(uint row, uint last, uint k, uint count) {
    Run runs[4];
    uvec4 words[8];
    [[unroll]] for (uint i = 0; i < 8; i++) words[i] = OP(IN_FOURS) && i < OP(BITS) ? OP(vectors)[OP(Vector)(min(row, last), k, i)] : uvec4(0);
    [[unroll]] for (uint r = 0; r < 4; r++) {
        runs[r] = Run(uvec4(words[0][r], words[1][r], words[2][r], words[3][r]), uvec4(words[4][r], words[5][r], words[6][r], words[7][r]));
        if (!OP(IN_FOURS)) runs[r] = OP(Run)(min(row + r, last), k, count);
    }
    return runs;
}

Fetched OP(WithBlocks)(Run run, uint row, uint k, uint count) {
    return Fetched(run, OP(Packed)(row, k, 0), OP(Packed)(row, k, OP(HALVES) && count == 32 ? 1 : 0));
}

// Run, with the blocks whose FactorsOf and ZeroOf it needs: first with next 0, and second with next 1.
Fetched OP(Fetch)(uint row, uint k, uint count) { return OP(WithBlocks)(OP(Run)(row, k, count), row, k, count); }

#ifdef INTEGER
// A quad of integer codes, one a byte.
uint OP(Widen)(uint quad) {
    if (OP(TABLE)) {
        uvec4 bytes = lookUp(quad);
        return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
    }
    if (OP(BITS) >= 8) return quad;
    if (OP(BITS) == 4) return quad & 0x0F0F0F0Fu;
    uint bits = OP(BITS) % 8, two = (1u << 2 * bits) - 1, one = ((1u << bits) - 1) * 0x00010001u;
    uint pairs = quad & two | quad << 16 - 2 * bits & two << 16;
    return pairs & one | pairs << 8 - bits & one << 8;
}

// The widened byte that stands for zero, before any zero point is added. With offsets that is the least code's.
const int OP(CENTRE) = OP(BITS) == 8 ? (OP(OFFSETS) ? -128 : 0) : OP(OFFSETS) || OP(TABLE) ? 0 : 1 << (OP(BITS) - 1) % 8;
const bool OP(CENTRED) = OP(ZEROS) || OP(CENTRE) != 0;
#endif

// What a quad's scale multiplies.
vec4 OP(Decode)(uvec4 raw, vec4 zero) {
    if (OP(TABLE)) return uintBitsToFloat(lookUp(raw.x));
    return OP(OFFSETS) ? countQuad(OP(CODE), raw.x, vec4(0)) : decodeQuad(OP(CODE), raw, zero);
}

// The decoded quad at column k, and 0 beyond the row.
vec4 OP(Centred)(uint row, uint k) {
    if (RAGGED && k >= p.k) return vec4(0);
    vec4 zero = vec4(OP(Zero)(row, k));
    if (OP(SINGLY)) zero.yzw = vec3(OP(Zero)(row, k + 1), OP(Zero)(row, k + 2), OP(Zero)(row, k + 3));
    vec4 centred = OP(Decode)(OP(Quad)(row, k), zero);
    return RAGGED ? mix(vec4(0), centred, lessThan(k + uvec4(0, 1, 2, 3), uvec4(p.k))) : centred;
}

// The values of the quad at column k. Beyond the row they are 0, or the last offset.
vec4 OP(Values)(uint row, uint k) {
    if (OP(SCALE) == 0 || RAGGED && k >= p.k) return OP(Centred)(row, k);
    vec4 scale, offset;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        vec2 factors = i == 0 || OP(SINGLY) ? OP(Factors)(row, k + i, 0) : vec2(scale.x, offset.x);
        scale[i] = factors.x;
        offset[i] = factors.y;
    }
    vec4 scaled = OP(Centred)(row, k) * scale;
    return OP(OFFSETS) ? scaled + offset : scaled;
}

#undef OP
#undef BINDING
#undef PLANES
#undef FIRST_ROW
