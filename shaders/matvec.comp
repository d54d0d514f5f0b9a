#version 450
// The product for a few tokens, bound by reading w. A workgroup owns ROWS weight rows. Adjacent threads take
// adjacent runs of each, so a thread has ROWS wide loads in flight and reads each x once for all of them.
//
//            thread 0   thread 1        thread 0
//   w row 0  [ run    ][ run    ] ... [ run    ] ...
//   w row 1  [ run    ][ run    ] ... [ run    ] ...
//
// variant base:
// variant subgroup: -DSUBGROUP
// variant int: -DINTEGER
// variant int_subgroup: -DINTEGER -DSUBGROUP
// variant int_dot: -DINTEGER -DSUBGROUP -DDOT
#include "common.glsl"
#include "product.glsl"

layout(constant_id = 15) const uint ROWS = 1;
layout(constant_id = 16) const uint TOKENS = 1;
// The columns that a thread takes at a time.
layout(constant_id = 17) const uint RUN = 32;

#define REDUCED (ROWS * TOKENS)
#include "reduce.glsl"

// Rows and tokens beyond the edge repeat the last one, so that the loops need no branch.
uint firstRow, lastToken;
uint rowAt(uint r) { return min(firstRow + r, p.n - 1); }
uint tokenAt(uint t) { return min(t, lastToken); }

uint sums[REDUCED];

#ifdef INTEGER
#include "integer.glsl"
#define HOW (WHOLE ? INTEGER_SUM : SUM)

void addRun(uint k) {
    Chunk w[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) w[r] = wChunk(rowAt(r), k);
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        Chunk x = xChunk(tokenAt(t), k);
        [[unroll]] for (uint r = 0; r < ROWS; r++) sums[t * ROWS + r] = accumulate(sums[t * ROWS + r], x, w[r]);
    }
}
#else
#define HOW SUM

float accumulated(uint bits, uint m, uint n) { return uintBitsToFloat(bits); }

// A run is one piece, or two of 16 columns. A piece has one scale, which multiplies its sum, and one offset,
// which multiplies the sum of x.
const uint PIECES = wHALVES && RUN == 32 ? 2 : 1, QUADS = RUN / PIECES / 4;

void addRun(uint k) {
    Run runs[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS && !wFINE; r++) runs[r] = wRun(rowAt(r), k, RUN);
    [[unroll]] for (uint piece = 0; piece < PIECES; piece++) {
        float zeros[ROWS], partial[REDUCED], xSums[TOKENS];
        [[unroll]] for (uint r = 0; r < ROWS && !wFINE; r++) zeros[r] = float(wZero(rowAt(r), k + 16 * piece));
        [[unroll]] for (uint i = 0; i < REDUCED; i++) partial[i] = 0.0;
        [[unroll]] for (uint t = 0; t < TOKENS; t++) xSums[t] = 0.0;
        [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
            uint q = piece * QUADS + quad;
            vec4 x[TOKENS];
            [[unroll]] for (uint t = 0; t < TOKENS; t++) {
                x[t] = xValues(tokenAt(t), k + 4 * q);
                if (wOFFSETS) xSums[t] += (x[t].x + x[t].y) + (x[t].z + x[t].w);
            }
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                vec4 w = wFINE ? wValues(rowAt(r), k + 4 * q) : wDecode(quadOf(wCODE, runs[r], q), vec4(zeros[r]));
                [[unroll]] for (uint t = 0; t < TOKENS; t++) partial[t * ROWS + r] = addDot(partial[t * ROWS + r], x[t], w);
            }
        }
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            vec2 factors = wFINE ? vec2(1, 0) : wFactors(rowAt(r), k, piece);
            [[unroll]] for (uint t = 0; t < TOKENS; t++) {
                float term = partial[t * ROWS + r] * factors.x;
                if (wOFFSETS && !wFINE) term += xSums[t] * factors.y;
                sums[t * ROWS + r] = floatBitsToUint(uintBitsToFloat(sums[t * ROWS + r]) + term);
            }
        }
    }
}
#endif

void main() {
    uint live = liveRows(p.rows);
    firstRow = groupIndex() * ROWS;
    if (live == 0 || firstRow >= p.n) return;
    lastToken = live - 1;
    fillTable();

    [[unroll]] for (uint i = 0; i < REDUCED; i++) sums[i] = 0;
    for (uint k = THREAD * RUN; k < p.k; k += LOCAL * RUN) addRun(k);
    [[unroll]] for (uint i = 0; i < REDUCED; i++) offer(HOW, i, sums[i]);
    barrier();

    uint m = THREAD / ROWS, n = firstRow + THREAD % ROWS;
    if (m < live && n < p.n) finish(m, n, accumulated(total(HOW, THREAD), m, n));
}
