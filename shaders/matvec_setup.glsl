// The constants and operands of matvec.comp, and which rows a workgroup takes. gpu/matvec.go fills them in.

layout(constant_id = 12) const uint TOKENS = 1;
// The columns that a thread takes at a time.
layout(constant_id = 13) const uint RUN = 32;
layout(constant_id = 14) const uint LANES = 64;
layout(constant_id = 15) const uint TEAMS = 2;
// A multiple of 4.
layout(constant_id = 16) const uint ROWS = 4;
// Whether a team is made of whole subgroups.
layout(constant_id = 17) const bool SPANS = false;
// Whether a row's sum stays an integer, which needs one scale a row on both sides.
layout(constant_id = 18) const bool WHOLE = false;
// Whether e4m3 weights are known to hold no NaN.
layout(constant_id = 19) const bool FINITE = false;
// This and the like have a bit for each matrix.
layout(constant_id = 20) const uint BIASED = 0;
layout(constant_id = 21) const bool RESIDUAL = false;

const uint SEGMENT = LANES * RUN, GROUP_ROWS = TEAMS * ROWS;

#ifdef FUSED
const uint RMS_NORM = 1, LAYER_NORM = 2;
layout(constant_id = 22) const uint MATRICES = 1;
layout(constant_id = 23) const uint NORM = 0;
// The blocks in a row of x if the kernel quantizes it, and otherwise 0.
layout(constant_id = 24) const uint BLOCKS = 0;
layout(constant_id = 25) const bool STATIC = false;
layout(constant_id = 26) const uint ROTATED = 0;
layout(constant_id = 27) const uint HEAD = 8;
layout(constant_id = 28) const uint STORED = 0;
layout(constant_id = 29) const uint CACHE = F16;
// The activation of the first matrix's results, which those of the second multiply if GATED.
layout(constant_id = 30) const uint FUNCTION = 0;
layout(constant_id = 31) const bool GATED = false;

// The second matrix is u, and the third v.
layout(constant_id = 32) const uint uCODE = F32;
layout(constant_id = 33) const uint uSCALE = 0;
layout(constant_id = 34) const uint uSHIFT = 0;
layout(constant_id = 35) const uint uGROUP = 0;
layout(constant_id = 36) const uint uSUPER = 0;
layout(constant_id = 37) const uint vCODE = F32;
layout(constant_id = 38) const uint vSCALE = 0;
layout(constant_id = 39) const uint vSHIFT = 0;
layout(constant_id = 40) const uint vGROUP = 0;
layout(constant_id = 41) const uint vSUPER = 0;
const bool uZEROS = uSHIFT == 1, uOFFSETS = uSHIFT == 2, uTABLE = uCODE == NL4;
const bool vZEROS = vSHIFT == 1, vOFFSETS = vSHIFT == 2, vTABLE = vCODE == NL4;
#define TABLE_USED (wTABLE || uTABLE || vTABLE)
#define LIKE_W(m) (m##CODE == wCODE && m##SCALE == wSCALE && m##SHIFT == wSHIFT && m##GROUP == wGROUP && m##SUPER == wSUPER)
#else
const uint MATRICES = 1, NORM = 0, BLOCKS = 0, ROTATED = 0, HEAD = 8;
const bool GATED = false;
#endif

#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    // w may be one shard of the weights: its rows give the columns of y from firstColumn on.
    uint firstColumn, columns;
    uint n[3];
    Planes x, w, u, v;
    float epsilon, cap;
    // As rule.glsl says.
    float greatestMultiplier, scale, multiplier, zero;
} p;

// Where the kernel makes x, these bindings hold what it is made from.
#define OP(name) x##name
#define BINDING 1
#define PLANES p.x
#define FIRST_ROW p.rows.first
#include "operand.glsl"

#define OP(name) w##name
#define BINDING 3
#define PLANES p.w
#define FIRST_ROW 0
#include "operand.glsl"

#ifdef FUSED
#define OP(name) u##name
#define BINDING 8
#define PLANES p.u
#define FIRST_ROW 0
#include "operand.glsl"

#define OP(name) v##name
#define BINDING 12
#define PLANES p.v
#define FIRST_ROW 0
#include "operand.glsl"
#endif

uint live;
// The runs of this thread's rows, in this segment and in the next.
Fetched current[ROWS], coming[ROWS];

bool has(uint mask, uint matrix) { return (mask >> matrix & 1) != 0; }

uint rowsIn(uint matrix) { return matrix == 0 ? p.n[0] : matrix == 1 ? p.n[1] : p.n[2]; }

uint groupCount() {
    if (GATED) return ceilDiv(2 * p.n[0], GROUP_ROWS);
    return ceilDiv(p.n[0], GROUP_ROWS) + ceilDiv(p.n[1], GROUP_ROWS) + ceilDiv(p.n[2], GROUP_ROWS);
}

// Four consecutive rows, which may lie beyond the matrix.
struct Place { uint matrix, row; };

// Rows whose results meet are half a workgroup apart: those of gate and up, or of the two halves of a rotated head.
const uint HALF_FOURS = GROUP_ROWS < 8 ? 1 : GROUP_ROWS / 8;

// The place of a workgroup's nth four rows. The matrices' workgroups follow one another.
Place placeOf(uint four) {
    uint group = groupIndex(), matrix = 0;
    [[unroll]] for (uint m = 0; m + 1 < MATRICES && !GATED; m++) {
        uint groups = ceilDiv(rowsIn(m), GROUP_ROWS);
        if (matrix == m && group >= groups) {
            matrix++;
            group -= groups;
        }
    }
    uint side = four / HALF_FOURS, pair = 4 * (group * HALF_FOURS + four % HALF_FOURS);
    if (GATED) return Place(side, pair);
    if (has(ROTATED, matrix)) return Place(matrix, pair / (HEAD / 2) * HEAD + side * HEAD / 2 + pair % (HEAD / 2));
    return Place(matrix, group * GROUP_ROWS + 4 * four);
}
