// Integer sums for int8 × int1..8, a chunk of 32 columns at a time. Zero points come out of the inner loop:
//
//   Σ (x − zx)(w − zw)  =  Σ x·w  −  zw Σ x  −  zx Σ (w − zw)

// With one scale a row on both sides and a sum that fits, the whole row stays an integer and is rounded once.
layout(constant_id = 13) const bool WHOLE = false;

// A chunk's codes, one a byte, with its scale, its zero point and its own sum in the formula above.
struct Chunk { uvec4 low, high; float scale; int zero, sum; };

#include "dot.glsl"

int dot16(uvec4 a, uvec4 b) { return dot4(a.x, b.x) + dot4(a.y, b.y) + dot4(a.z, b.z) + dot4(a.w, b.w); }

int sum32(Chunk c) { return dot16(c.low, uvec4(0x01010101)) + dot16(c.high, uvec4(0x01010101)); }

// The padding of x is zero codes, so it adds nothing to the first two sums.
Chunk xChunk(uint row, uint k) {
    Run run = xRun(row, k, 32);
    Chunk c = Chunk(run.low, run.high, xScale(row, k), xZero(row, k), 0);
    if (wZEROS || wBITS < 8) c.sum = sum32(c);
    return c;
}

// Narrow codes become unsigned, which needs no sign extension, and their zero point moves with them.
const int W_OFFSET = wBITS < 8 ? 1 << (wBITS - 1) % 8 : 0;

uint widen(uint quad) {
    if (wBITS >= 8) return quad;
    uint bits = wBITS % 8, two = (1u << 2 * bits) - 1, one = ((1u << bits) - 1) * 0x00010001u;
    uint pairs = quad & two | (quad >> 2 * bits & two) << 16;
    return (pairs & one | (pairs >> bits & one) << 8) ^ uint(W_OFFSET) * 0x01010101u;
}

Chunk wChunk(uint row, uint k) {
    Run run = wRun(row, k, 32);
    Chunk c = Chunk(uvec4(0), uvec4(0), wScale(row, k), wZero(row, k) + W_OFFSET, 0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        c.low[i] = widen(quadOf(wCODE, run, i).x);
        c.high[i] = widen(quadOf(wCODE, run, i + 4).x);
    }
    int valid = RAGGED ? int(min(p.k - k, 32)) : 32;
    if (xZEROS) c.sum = sum32(c) - (32 - valid) * W_OFFSET - valid * c.zero;
    return c;
}

int centredSum(int products, int xSum, int xZero_, int wSum, int wZero_) {
    if (wZEROS || wBITS < 8) products -= wZero_ * xSum;
    if (xZEROS) products -= xZero_ * wSum;
    return products;
}

// An accumulator holds the bits of an int if WHOLE, and of a float otherwise. It starts as 0 either way.
uint accumulate(uint total, Chunk x, Chunk w) {
    int sum = centredSum(dot16(x.low, w.low) + dot16(x.high, w.high), x.sum, x.zero, w.sum, w.zero);
    return WHOLE ? total + uint(sum) : floatBitsToUint(uintBitsToFloat(total) + float(sum) * (x.scale * w.scale));
}

float accumulated(uint total, uint m, uint n) {
    return WHOLE ? float(int(total)) * (xScale(m, 0) * wScale(n, 0)) : uintBitsToFloat(total);
}
