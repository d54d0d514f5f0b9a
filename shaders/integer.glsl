// Integer sums for int8 × int1..8, a chunk of 32 columns at a time. Zero points come out of the inner loop:
//
//   Σ (x − zx)(w − zw)  =  Σ x·w  −  zw Σ x  −  zx Σ (w − zw)
//
// and so does an offset, which multiplies the sum of x's values. Groups of 16 keep a chunk's halves apart.

// With one scale a row on both sides and a sum that fits, the whole row stays an integer and is rounded once.
layout(constant_id = 14) const bool WHOLE = false;

// A block's scale, its zero point and its own sum in the formula above. x's offset is what w's multiplies.
struct Terms { float scale, offset; int zero, sum; };

// A chunk's codes, one a byte, and the terms of all of them, or of each half.
struct Chunk { uvec4 low, high; Terms first, second; };

#include "dot.glsl"

int dot16(uvec4 a, uvec4 b) { return dot4(a.x, b.x) + dot4(a.y, b.y) + dot4(a.z, b.z) + dot4(a.w, b.w); }

// The columns that one Terms covers.
const int PIECE = wHALVES ? 16 : 32;

int dotPiece(Chunk c, uvec4 low, uvec4 high, uint piece) {
    if (wHALVES) return piece == 0 ? dot16(c.low, low) : dot16(c.high, high);
    return dot16(c.low, low) + dot16(c.high, high);
}

int sumPiece(Chunk c, uint piece) { return dotPiece(c, uvec4(0x01010101), uvec4(0x01010101), piece); }

// How many of a piece's columns are within the row.
int validIn(uint k, uint piece) { return RAGGED ? clamp(int(min(p.k - k, 32)) - 16 * int(piece), 0, PIECE) : PIECE; }

const int W_CENTRE = wCENTRE;
const bool W_CENTRED = wCENTRED;
// The byte that w's padding widens to.
const int W_PADDING = wTABLE ? -127 : 0;

// The padding of x is zero codes, so it adds nothing to the first two sums.
Terms xTerms(Chunk c, Packed raw, uint k, uint piece) {
    Terms t = Terms(xFactorsOf(raw, k, 0).x, 0.0, xZeroOf(raw, k, 0), 0);
    if (wCENTRED || wOFFSETS) t.sum = sumPiece(c, piece);
    if (wOFFSETS) t.offset = float(t.sum - validIn(k, piece) * t.zero) * t.scale;
    return t;
}

const Terms NO_TERMS = Terms(0.0, 0.0, 0, 0);

// The chunk in xFetch(row, k, 32).
Chunk xChunkOf(Fetched f, uint k) {
    Chunk c = Chunk(f.run.low, f.run.high, NO_TERMS, NO_TERMS);
    c.first = xTerms(c, f.first, k, 0);
    if (wHALVES) c.second = xTerms(c, f.first, k, 1);
    return c;
}

Chunk xChunk(uint row, uint k) { return xChunkOf(xFetch(row, k, 32), k); }

Terms wTerms(Chunk c, Packed raw, uint k, uint piece) {
    vec2 factors = wFactorsOf(raw, k, piece);
    Terms t = Terms(factors.x, factors.y, wZeroOf(raw, k, piece) + wCENTRE, 0);
    int valid = validIn(k, piece);
    if (xZEROS) t.sum = sumPiece(c, piece) - (PIECE - valid) * W_PADDING - valid * t.zero;
    return t;
}

// The chunk in wFetch(row, k, 32).
Chunk wChunkOf(Fetched f, uint k) {
    Chunk c = Chunk(uvec4(0), uvec4(0), NO_TERMS, NO_TERMS);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        c.low[i] = wWiden(quadOf(wCODE, f.run, i).x);
        c.high[i] = wWiden(quadOf(wCODE, f.run, i + 4).x);
    }
    c.first = wTerms(c, f.first, k, 0);
    if (wHALVES) c.second = wTerms(c, f.second, k, 1);
    return c;
}

Chunk wChunk(uint row, uint k) { return wChunkOf(wFetch(row, k, 32), k); }

int centredSum(int products, int xSum, int xZero_, int wSum, int wZero_) {
    if (W_CENTRED) products -= wZero_ * xSum;
    if (xZEROS) products -= xZero_ * wSum;
    return products;
}

uint addPiece(uint total, int products, Terms x, Terms w) {
    int sum = centredSum(products, x.sum, x.zero, w.sum, w.zero);
    if (WHOLE) return total + uint(sum);
    float term = float(sum) * (x.scale * w.scale);
    if (wOFFSETS) term += x.offset * w.offset;
    return floatBitsToUint(uintBitsToFloat(total) + term);
}

// An accumulator holds the bits of an int if WHOLE, and of a float otherwise. It starts as 0 either way.
uint accumulate(uint total, Chunk x, Chunk w) {
    total = addPiece(total, dotPiece(x, w.low, w.high, 0), x.first, w.first);
    return wHALVES ? addPiece(total, dotPiece(x, w.low, w.high, 1), x.second, w.second) : total;
}

float accumulated(uint total, uint m, uint n) {
    return WHOLE ? float(int(total)) * (xScale(m, 0) * wScale(n, 0)) : uintBitsToFloat(total);
}
