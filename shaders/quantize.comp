#version 450
// Quantization. A team of threads takes each block: it finds the range, then reads the block again and writes its codes.
// A large block is shared among p.parts workgroups, which leave their ranges in one dispatch and write codes in the next.
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    Planes source, target;
    uint parts;
    // As rule.glsl says.
    float greatestMultiplier, scale, multiplier, zero;
} p;

// The target's format is in the constants of w.
layout(constant_id = 12) const uint TEAM = 8;
layout(constant_id = 13) const bool STATIC = false;
const uint BOTH = 0, RANGES = 1, CODES = 2;
layout(constant_id = 14) const uint PHASE = BOTH;
layout(constant_id = 15) const bool POWER_OF_TWO = false;
// Whether the blocks are pieces of one that is too large to bind, and so share its range.
layout(constant_id = 16) const bool POOLED = false;

#define OP(name) x##name
#define BINDING 1
#define PLANES p.source
#define FIRST_ROW 0
#include "operand.glsl"
#include "rule.glsl"

layout(binding = 3) writeonly buffer Codes { uint codes[]; };
layout(binding = 4) writeonly buffer TargetBlocks { uint blocks[]; };
layout(binding = 5) buffer Ranges { uvec2 ranges[]; };

// Each block's range.
const uint MAX_TEAMS = 32;
shared uint below[MAX_TEAMS], above[MAX_TEAMS];

// float8.PowerOfTwo, for a normal x. Its logarithm is rounded to f32 first, which takes x up to the next power 2^e if it
// is within ln 2 × 2^j units of it, where the floats just below e have the exponent j.
float powerOfTwo(float x) {
    int e = int(floatBitsToUint(x) >> 23) - 126, j = findMSB(e > 0 ? e - 1 : -e);
    return uintBitsToFloat(floatBitsToUint(x) + (177u >> 8 - j) & INFINITY);
}

void main() {
    uint padded = ceilDiv(p.k, 32) * 32, width = wGROUP == 0 ? padded : wGROUP, across = ceilDiv(padded, width);
    uint parts = PHASE == BOTH ? 1 : p.parts, members = parts * TEAM;
    uint team = THREAD / TEAM, member = threadIndex() % members, block = threadIndex() / members;
    uint top = block / across * p.target.blockRows, left = block % across * width, live = liveRows(p.rows);
    uint rowQuads = min(width, padded - left) / 4, quads = min(live - min(top, live), p.target.blockRows) * rowQuads;
    uint firstRange = (p.rows.first / p.target.blockRows * across + block) * parts;

    if (THREAD % TEAM == 0) below[team] = above[team] = 0;
    barrier();
    uvec2 range = uvec2(0);
    for (uint q = member; PHASE != CODES && q < quads; q += members) range = widenRange(range, xQuad(top + q / rowQuads, left + q % rowQuads * 4));
    uint count = POOLED ? ceilDiv(sizes[p.rows.size] * p.rows.multiple, p.target.blockRows) * parts : parts;
    for (uint i = THREAD; PHASE == CODES && quads > 0 && i < count; i += TEAM) range = max(range, ranges[POOLED ? i : firstRange + i]);
    atomicMax(below[team], range.x);
    atomicMax(above[team], range.y);
    barrier();
    if (quads == 0) return;
    if (PHASE == RANGES) {
        if (THREAD == 0) ranges[firstRange + member / TEAM] = uvec2(below[team], above[team]);
        return;
    }

    Rule rule = chooseRule(wCODE, wZEROS, below[team], above[team]);
    if (POWER_OF_TWO && rule.finite) {
        rule.multiplier = powerOfTwo(rule.multiplier);
        rule.scale = divide(1.0, rule.multiplier);
    }
    for (uint q = member; q < quads; q += members) {
        uint row = top + q / rowQuads, k = left + q % rowQuads * 4;
        uint bytes = encodeQuad(wCODE, wZEROS, uintBitsToFloat(xQuad(row, k)), rule);
        codes[row * p.target.codeStride + k / 4] = RAGGED && k + 4 > p.k ? bytes & (1u << 8 * (p.k - min(k, p.k))) - 1 : bytes;
    }
    if (member != 0) return;
    uint at = POOLED ? 0 : (p.rows.first + top) / p.target.blockRows * p.target.blockStride;
    blocks[at + block % across] = rule.finite ? floatBitsToUint(rule.scale) : NAN;
    // Only a block that spans its row has a zero point, so it has this word to itself.
    if (wZEROS) blocks[at + p.target.zerosAt] = uint(int(rule.zero)) & 0xFF;
}
