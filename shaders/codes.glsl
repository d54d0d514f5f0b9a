// Decoding of every element type. A kernel passes a specialization constant as the code, so one branch survives.

// The values of tensor.DType. Int1 to Int8 are 1 to 8.
const uint INT8 = 8, E4M3 = 9, E5M2 = 10, F16 = 11, BF16 = 12, F32 = 13, NL4 = 15;
#define BITS_OF(code) ((code) <= INT8 ? (code) : (code) <= E5M2 ? 8u : (code) <= BF16 ? 16u : (code) == NL4 ? 4u : 32u)

const uint SIGN = 0x80000000u, INFINITY = 0x7F800000u, NAN = 0x7FC00000u;

// The low half of bits, even if the driver flushes f16 subnormals.
float exactHalf(uint bits) {
    uint magnitude = bits & 0x7FFFu;
    float value = magnitude < 0x400u ? float(magnitude) * (1.0 / 16777216.0) : unpackHalf2x16(magnitude).x;
    return uintBitsToFloat(floatBitsToUint(value) | (bits << 16 & SIGN));
}

vec2 halves(uint bits) {
#ifdef EXACT
    return vec2(exactHalf(bits), exactHalf(bits >> 16));
#else
    return unpackHalf2x16(bits);
#endif
}

// A driver may drop the sign of a zero product, so where bits are promised the sign is set by hand.
float times(float a, float b) {
#ifdef EXACT
    return uintBitsToFloat(floatBitsToUint(a * b) & ~SIGN | (floatBitsToUint(a) ^ floatBitsToUint(b)) & SIGN);
#else
    return a * b;
#endif
}

// The e4m3 codes in bytes 0 and 2. Moved into an f16 with the exponent rebiased, a normal code is its value t,
// and a subnormal one is 2t − 2⁻⁶, so nothing here is ever subnormal.
vec2 e4m3Pair(uint bits) {
    uint magnitude = bits & 0x007F007Fu;
    uint nan = (magnitude + 0x00010001u & 0x00800080u) << 6;
    vec2 t = unpackHalf2x16((magnitude << 7) + 0x20002000u | nan | (bits & 0x00800080u) << 8);
    vec2 value = min(abs(t), 2.0 * abs(t) - 1.0 / 64.0);
    return uintBitsToFloat(floatBitsToUint(value) | floatBitsToUint(t) & SIGN);
}

// A quad is four consecutive codes, from bit 0 of a word. 4-bit codes lie a byte apart, and others side by side.
uvec4 placesOf(uint bits) { return uvec4(0, 1, 2, 3) * (bits == 4 ? 8 : bits); }

uvec4 fieldsOf(uint quad, uint bits) { return uvec4(quad) >> placesOf(bits) & (1u << bits) - 1; }

// The unsigned fields at four places of a word, minus less. Converting integers runs at an eighth of the rate of a
// multiply-add on some cards, so each field is masked where it lies into a float whose unit is its lowest bit.
vec4 fieldValues(uint word, uvec4 places, uint bits, vec4 less) {
    uvec4 shift = 12 * uvec4(greaterThan(places + bits, uvec4(23))), at = places - shift, base = 150 - at << 23;
    return uintBitsToFloat(uvec4(word) >> shift & uvec4((1u << bits) - 1) << at | base) - (uintBitsToFloat(base) + less);
}

// A quad of integer codes, counted up from the least, minus less.
vec4 countQuad(uint code, uint quad, vec4 less) {
    uint bits = min(code, INT8);
    return fieldValues(bits == 8 ? quad ^ 0x80808080u : quad, placesOf(bits), bits, less);
}

// decode(code) − zero for each code of a quad.
vec4 decodeQuad(uint code, uvec4 raw, vec4 zero) {
    if (code <= INT8) return countQuad(code, raw.x, zero + float(1u << (code - 1) % 8));
    if (code == E4M3) return vec4(e4m3Pair(raw.x), e4m3Pair(raw.x >> 8)).xzyw;
    if (code == E5M2) return vec4(halves(raw.x << 8 & 0xFF00FF00u), halves(raw.x & 0xFF00FF00u)).xzyw;
    if (code == F16) return vec4(halves(raw.x), halves(raw.y));
    if (code == BF16) return uintBitsToFloat(uvec4(raw.x << 16, raw.x & 0xFFFF0000u, raw.y << 16, raw.y & 0xFFFF0000u));
    return uintBitsToFloat(raw);
}

// A quad of e4m3 codes times 2⁻⁸, in half the instructions. It takes NaN for 480, and needs f16 subnormals kept.
vec4 shrunkE4M3(uint quad) {
    uint even = quad << 8;
    return vec4(unpackHalf2x16(even & 0x80008000u | even >> 1 & 0x3F803F80u), unpackHalf2x16(quad & 0x80008000u | quad >> 1 & 0x3F803F80u)).xzyw;
}

// A run is up to 256 bits of consecutive codes, held in registers after one or two wide loads.
struct Run { uvec4 low, high; };

uint wordOf(Run run, uint i) { return i < 4 ? run.low[i & 3] : run.high[i & 3]; }

uvec4 quadOf(uint code, Run run, uint quad) {
    if (code == F32) return quad == 0 ? run.low : run.high;
    if (BITS_OF(code) == 4) return uvec4(wordOf(run, quad / 2) >> quad % 2 * 4, 0, 0, 0);
    uint width = 4 * BITS_OF(code), word = quad * width / 32, shift = quad * width % 32;
    uint raw = wordOf(run, word) >> shift;
    if (width < 32 && shift + width > 32) raw |= wordOf(run, word + 1) << (32 - shift);
    return uvec4(raw, wordOf(run, word + 1), 0, 0);
}

// The words that hold a block's scale, offset and zero point.
struct Packed { uvec2 factors; uint zero; };

// A run and its blocks, loaded but not decoded, so that nothing waits for them yet. Only groups of 16 have a second.
struct Fetched { Run run; Packed first, second; };
