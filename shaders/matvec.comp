#version 450
// The product for a few tokens, bound by reading w. A workgroup is TEAMS teams of LANES threads, and a team owns ROWS
// weight rows. Adjacent lanes take adjacent 16-byte runs, so that one pass covers a segment of each row:
//
//                     lane 0     lane 1         next segment
//   x, in shared     [ run    ][ run    ] ... | [ run    ] ...
//   team 0, row 0    [ run    ][ run    ] ... | [ run    ] ...
//           row 1    [ run    ][ run    ] ... | [ run    ] ...
//
// The next segment's weights are on their way while this one's are multiplied. The fused variants also do the nodes
// round the product: a norm and a quantizer before it, up to three matrices, and RoPE, a cache write or an activation.
//
// variant base:
// variant subgroup: -DSUBGROUP
// variant int: -DINTEGER
// variant int_dot: -DINTEGER -DSUBGROUP -DDOT
// variant fused: -DFUSED
// variant fused_subgroup: -DFUSED -DSUBGROUP
// variant fused_int: -DFUSED -DINTEGER
// variant fused_int_dot: -DFUSED -DINTEGER -DSUBGROUP -DDOT
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "matvec_setup.glsl"
#include "matvec_input.glsl"
#ifdef INTEGER
#include "dot.glsl"
#endif

// Floats, or integers if WHOLE.
uint sums[TOKENS * ROWS];

#define OP(name) w##name
#include "matvec_weights.glsl"
#ifdef FUSED
#define OP(name) u##name
#include "matvec_weights.glsl"
#define OP(name) v##name
#include "matvec_weights.glsl"
#endif

#include "matvec_output.glsl"

// Moves on to the runs that were coming, and loads those at column k.
// Beyond the row it loads the last run again. After a branch, a compiler would wait for the loads to copy them.
void fetch(uint k) {
    k = min(k, (p.k - 1) / RUN * RUN);
    [[unroll]] for (uint four = 0; four < ROWS / 4; four++) {
        Place at = placeOf(THREAD / LANES * ROWS / 4 + four);
#ifdef FUSED
        if (MATRICES > 2 && at.matrix == 2) vFetchFour(four, at.row, p.n[2] - 1, k);
        else if (MATRICES > 1 && at.matrix == 1) uFetchFour(four, at.row, p.n[1] - 1, k);
        else
#endif
        wFetchFour(four, at.row, p.n[0] - 1, k);
    }
}

// Matrices of one format share their code.
void multiply(uint matrix, uint k) {
    if (k >= p.k) return;
#ifdef FUSED
    if (MATRICES > 2 && !LIKE_W(v) && matrix == 2) vMultiply(k);
    else if (MATRICES > 1 && !LIKE_W(u) && matrix == 1) uMultiply(k);
    else
#endif
    wMultiply(k);
}

void main() {
    live = liveRows(p.rows);
    if (live == 0 || groupIndex() >= groupCount()) return;
    uint k = THREAD % LANES * RUN, matrix = placeOf(THREAD / LANES * ROWS / 4).matrix;

    fillTable();
    // These loads overlap the passes that a norm and a quantizer make over x.
    fetch(k);
    fetchTail();
    measure();
    publish();

    [[unroll]] for (uint i = 0; i < TOKENS * ROWS; i++) sums[i] = 0;
    for (uint first = 0; first < p.k; first += SEGMENT, k += SEGMENT) {
        stage(first);
        holdFactors(k);
        barrier();
        fetch(k + SEGMENT);
        multiply(matrix, k);
        barrier();
    }
    finish();
}
