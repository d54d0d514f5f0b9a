// Reads one matrix, laid out as planes.glsl says. Include it once for each, after defining:
//   OP(name)    name with the operand's prefix, x or w
//   BINDING     the first of its two bindings
//   PLANES      its Planes
//   FIRST_ROW   the row at which its codes are bound; its blocks are bound whole
// The push constants must have k, the row length.

layout(binding = BINDING) readonly buffer OP(Words) { uint OP(words)[]; };
layout(binding = BINDING) readonly buffer OP(Pairs) { uvec2 OP(pairs)[]; };
layout(binding = BINDING) readonly buffer OP(Vectors) { uvec4 OP(vectors)[]; };
layout(binding = BINDING + 1) readonly buffer OP(Blocks) { uint OP(blocks)[]; };

const uint OP(BITS) = BITS_OF(OP(CODE));
// An aligned run of 32 codes has one block, or two if HALVES. Fine blocks can end anywhere in it.
const bool OP(HALVES) = OP(GROUP) == 16;
const bool OP(FINE) = OP(GROUP) % 32 != 0 && !OP(HALVES);
// Whether a block can end within a quad, so that each element looks up its own.
const bool OP(SINGLY) = OP(GROUP) % 4 != 0;

uint OP(BlockRow)(uint row) { return (FIRST_ROW + row) / PLANES.blockRows * PLANES.blockStride; }

uint OP(Block)(uint k) { return OP(GROUP) == 0 ? 0 : (OP(SINGLY) ? min(k, p.k - 1) : k) / max(OP(GROUP), 1); }

// A row's blocks, from a byte to the end of its word.
uint OP(Field)(uint row, uint byte) { return OP(blocks)[OP(BlockRow)(row) + byte / 4] >> byte % 4 * 8; }

// The scale and offset of the block at column k, or of the one after if next is 1, which needs an even block at k.
// Asked for in that way, the two share their loads.
vec2 OP(Factors)(uint row, uint k, uint next) {
    if (OP(SCALE) == 0) return vec2(1, 0);
    uint block = OP(Block)(k), each = OP(OFFSETS) ? 2 : 1;
    if (OP(SUPER) != 0) {
        uint groups = max(OP(SUPER), 1), record = block / groups * each * (2 + groups), major = OP(Field)(row, record);
        int minor = int(OP(Field)(row, record + each * (2 + block % groups)) >> 8 * each * next);
        return vec2(times(exactHalf(major), float(bitfieldExtract(minor, 0, 8))),
                    OP(OFFSETS) ? times(exactHalf(major >> 16), float(bitfieldExtract(minor, 8, 8))) : 0.0);
    }
    uint at = OP(BlockRow)(row);
    if (OP(SCALE) == F32) {
        at += each * (block + next);
        return uintBitsToFloat(uvec2(OP(blocks)[at], OP(OFFSETS) ? OP(blocks)[at + 1] : 0));
    }
    uint bits = OP(OFFSETS) ? OP(blocks)[at + block + next] : OP(blocks)[at + block / 2] >> (block % 2 + next) * 16;
    vec2 both = OP(SCALE) == F16 ? vec2(exactHalf(bits), exactHalf(bits >> 16)) : uintBitsToFloat(uvec2(bits << 16, bits & 0xFFFF0000u));
    return vec2(both.x, OP(OFFSETS) ? both.y : 0.0);
}

float OP(Scale)(uint row, uint k) { return OP(Factors)(row, k, 0).x; }

int OP(Zero)(uint row, uint k) {
    if (!OP(ZEROS)) return 0;
    uint block = OP(Block)(k);
    return bitfieldExtract(int(OP(blocks)[OP(BlockRow)(row) + PLANES.zerosAt + block / 4]), int(block % 4 * 8), 8);
}

// The quad at column k, a multiple of 4.
uvec4 OP(Quad)(uint row, uint k) {
    uint at = row * PLANES.codeStride + k / 32 * OP(BITS) + k % 32 * OP(BITS) / 32;
    if (OP(BITS) == 32) {
        if (!RAGGED) return OP(vectors)[at / 4];
        uvec4 raw = uvec4(0);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (k + i < p.k) raw[i] = OP(words)[at + i];
        }
        return raw;
    }
    if (OP(BITS) == 16) return uvec4(OP(words)[at], OP(words)[at + 1], 0, 0);
    uint shift = k * OP(BITS) % 32, raw = OP(words)[at] >> shift;
    if (8 % OP(BITS) != 0 && shift + 4 * OP(BITS) > 32) raw |= OP(words)[at + 1] << (32 - shift);
    return uvec4(raw, 0, 0, 0);
}

// The count codes at column k, a multiple of count. They must be 32 codes, or 128 or 256 bits.
Run OP(Run)(uint row, uint k, uint count) {
    if (OP(BITS) == 32) return Run(OP(Quad)(row, k), OP(Quad)(row, k + 4));
    uint at = row * PLANES.codeStride + k / count * (count * OP(BITS) / 32);
    Run run = Run(uvec4(0), uvec4(0));
    if (OP(BITS) % 4 == 0) {
        run.low = OP(vectors)[at / 4];
        if (count * OP(BITS) > 128) run.high = OP(vectors)[at / 4 + 1];
        return run;
    }
    if (OP(BITS) % 2 == 0) {
        run.low.xy = OP(pairs)[at / 2];
        if (OP(BITS) == 6) run = Run(uvec4(run.low.xy, OP(pairs)[at / 2 + 1]), uvec4(OP(pairs)[at / 2 + 2], 0, 0));
        return run;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (i < OP(BITS)) run.low[i] = OP(words)[at + i];
        if (i + 4 < OP(BITS)) run.high[i] = OP(words)[at + i + 4];
    }
    return run;
}

// What a quad's scale multiplies.
vec4 OP(Decode)(uvec4 raw, vec4 zero) {
    if (OP(TABLE)) return uintBitsToFloat(lookUp(raw.x));
    return OP(OFFSETS) ? countQuad(OP(CODE), raw.x) : decodeQuad(OP(CODE), raw, zero);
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
