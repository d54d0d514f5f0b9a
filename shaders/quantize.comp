#version 450
// Quantization. A team of threads takes each block: it finds the range, then reads the block again and writes its codes.
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    Planes source, target;
    // As rule.glsl says.
    float greatestMultiplier, scale, multiplier, zero;
} p;

// The target's format is in the constants of w.
layout(constant_id = 12) const uint TEAM = 8;
layout(constant_id = 13) const bool STATIC = false;

#define OP(name) x##name
#define BINDING 1
#define PLANES p.source
#define FIRST_ROW 0
#include "operand.glsl"
#include "rule.glsl"

layout(binding = 3) writeonly buffer Codes { uint codes[]; };
layout(binding = 4) writeonly buffer TargetBlocks { uint blocks[]; };

// Each block's range.
const uint MAX_TEAMS = 32;
shared uint below[MAX_TEAMS], above[MAX_TEAMS];

void main() {
    uint padded = ceilDiv(p.k, 32) * 32, width = wGROUP == 0 ? padded : wGROUP, across = ceilDiv(padded, width);
    uint team = THREAD / TEAM, member = THREAD % TEAM, block = threadIndex() / TEAM;
    uint top = block / across * p.target.blockRows, left = block % across * width, live = liveRows(p.rows);
    uint rowQuads = min(width, padded - left) / 4, quads = min(live - min(top, live), p.target.blockRows) * rowQuads;

    if (member == 0) below[team] = above[team] = 0;
    barrier();
    uvec2 range = uvec2(0);
    for (uint q = member; q < quads; q += TEAM) range = widenRange(range, xQuad(top + q / rowQuads, left + q % rowQuads * 4));
    atomicMax(below[team], range.x);
    atomicMax(above[team], range.y);
    barrier();
    if (quads == 0) return;

    Rule rule = chooseRule(wCODE, wZEROS, below[team], above[team]);
    for (uint q = member; q < quads; q += TEAM) {
        uint row = top + q / rowQuads, k = left + q % rowQuads * 4;
        uint bytes = encodeQuad(wCODE, wZEROS, uintBitsToFloat(xQuad(row, k)), rule);
        codes[row * p.target.codeStride + k / 4] = RAGGED && k + 4 > p.k ? bytes & (1u << 8 * (p.k - min(k, p.k))) - 1 : bytes;
    }
    if (member != 0) return;
    uint at = (p.rows.first + top) / p.target.blockRows * p.target.blockStride;
    blocks[at + block % across] = rule.finite ? floatBitsToUint(rule.scale) : NAN;
    // Only a block that spans its row has a zero point, so it has this word to itself.
    if (wZEROS) blocks[at + p.target.zerosAt] = uint(int(rule.zero)) & 0xFF;
}
