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
// Fine blocks can end within an aligned run of 32 codes, so each element looks up its own.
const bool OP(FINE) = OP(GROUP) % 32 != 0;

uint OP(BlockRow)(uint row) { return (FIRST_ROW + row) / PLANES.blockRows * PLANES.blockStride; }

uint OP(Block)(uint k) { return OP(GROUP) == 0 ? 0 : (OP(FINE) ? min(k, p.k - 1) : k) / max(OP(GROUP), 1); }

float OP(Scale)(uint row, uint k) {
    if (OP(SCALE) == 0) return 1.0;
    uint block = OP(Block)(k);
    if (OP(SCALE) == F32) return uintBitsToFloat(OP(blocks)[OP(BlockRow)(row) + block]);
    uint bits = OP(blocks)[OP(BlockRow)(row) + block / 2] >> block % 2 * 16;
    return OP(SCALE) == F16 ? exactHalf(bits) : uintBitsToFloat(bits << 16);
}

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
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (i < OP(BITS)) run.low[i] = OP(words)[at + i];
        if (i + 4 < OP(BITS)) run.high[i] = OP(words)[at + i + 4];
    }
    return run;
}

// code − zero for the quad at column k, and 0 beyond the row.
vec4 OP(Centred)(uint row, uint k) {
    if (RAGGED && k >= p.k) return vec4(0);
    vec4 zero = vec4(OP(Zero)(row, k));
    if (OP(FINE)) zero.yzw = vec3(OP(Zero)(row, k + 1), OP(Zero)(row, k + 2), OP(Zero)(row, k + 3));
    vec4 centred = decodeQuad(OP(CODE), OP(Quad)(row, k), zero);
    return RAGGED ? mix(vec4(0), centred, lessThan(k + uvec4(0, 1, 2, 3), uvec4(p.k))) : centred;
}

// The values of the quad at column k, and 0 beyond the row.
vec4 OP(Values)(uint row, uint k) {
    if (OP(SCALE) == 0 || RAGGED && k >= p.k) return OP(Centred)(row, k);
    vec4 scale = vec4(OP(Scale)(row, k));
    if (OP(FINE)) scale.yzw = vec3(OP(Scale)(row, k + 1), OP(Scale)(row, k + 2), OP(Scale)(row, k + 3));
    return OP(Centred)(row, k) * scale;
}

#undef OP
#undef BINDING
#undef PLANES
#undef FIRST_ROW
