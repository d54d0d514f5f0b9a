#version 450
// Quantization, bit for bit as internal/minmax does it. A team of threads takes each block:
// it finds the range, then reads the block again and writes its codes.
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    Planes source, target;
    // The float8 multiplier for a block whose values are all below 1e-12.
    float greatestMultiplier;
    // The rule of every finite block, if STATIC.
    float scale, multiplier, zero;
} p;

// The target's format is in the constants of w.
layout(constant_id = 12) const uint TEAM = 8;
layout(constant_id = 13) const bool STATIC = false;

#define OP(name) x##name
#define BINDING 1
#define PLANES p.source
#define FIRST_ROW 0
#include "operand.glsl"

layout(binding = 3) writeonly buffer Codes { uint codes[]; };
layout(binding = 4) writeonly buffer TargetBlocks { uint blocks[]; };

// The bits of each block's greatest negative and positive magnitudes, which order as integers with NaN on top.
const uint MAX_TEAMS = 32;
shared uint below[MAX_TEAMS], above[MAX_TEAMS];

struct Rule { float scale, multiplier, zero; bool finite; };

Rule choose(uint low, uint high) {
    if (STATIC && max(low, high) < INFINITY) return Rule(p.scale, p.multiplier, p.zero, true);
    float amax = uintBitsToFloat(max(low, high));
    precise float span = wZEROS ? uintBitsToFloat(low) + uintBitsToFloat(high) : amax;
    if (max(max(low, high), floatBitsToUint(span)) >= INFINITY) return Rule(0.0, 0.0, 0.0, false);
    if (wCODE != INT8) {
        float multiplier = amax > 1e-12 ? divide(wCODE == E4M3 ? 448.0 : 57344.0, amax) : p.greatestMultiplier;
        return Rule(divide(1.0, multiplier), multiplier, 0.0, true);
    }
    float scale = max(divide(span, wZEROS ? 255.0 : 127.0), uintBitsToFloat(0x00800000u));
    float zero = wZEROS ? min(roundEven(divide(uintBitsToFloat(low), scale)) - 128.0, 127.0) : 0.0;
    return Rule(scale, divide(1.0, scale), zero, true);
}

// A static multiplier can lift a subnormal x, which a driver may flush, to a float8 code. This gives the magnitude.
vec4 liftSubnormal(vec4 x, vec4 scaled, float multiplier) {
    uvec4 magnitude = floatBitsToUint(x) & ~SIGN;
    precise vec4 lifted = vec4(magnitude) * uintBitsToFloat(0x00800000u) * multiplier * (1.0 / 8388608.0);
    return mix(scaled, lifted, lessThan(magnitude, uvec4(0x00800000u)));
}

uint encode(vec4 x, uint k, Rule rule) {
    precise vec4 scaled = x * rule.multiplier;
    if (STATIC && wCODE != INT8) scaled = liftSubnormal(x, scaled, rule.multiplier);
    uvec4 bytes = uvec4(ivec4(clamp(roundEven(scaled) + rule.zero, wZEROS || STATIC ? -128.0 : -127.0, 127.0)));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (wCODE != INT8) bytes[i] = encodeFloat8(wCODE, scaled[i]) & 0x7F | floatBitsToUint(x[i]) >> 31 << 7;
        if (RAGGED && k + i >= p.k) bytes[i] = 0;
    }
    return rule.finite ? packBytes(bytes) : 0;
}

void main() {
    uint padded = ceilDiv(p.k, 32) * 32, width = wGROUP == 0 ? padded : wGROUP, across = ceilDiv(padded, width);
    uint team = THREAD / TEAM, member = THREAD % TEAM, block = threadIndex() / TEAM;
    uint top = block / across * p.target.blockRows, left = block % across * width, live = liveRows(p.rows);
    uint rowQuads = min(width, padded - left) / 4, quads = min(live - min(top, live), p.target.blockRows) * rowQuads;

    if (member == 0) below[team] = above[team] = 0;
    barrier();
    uint low = 0, high = 0;
    for (uint q = member; q < quads; q += TEAM) {
        uvec4 bits = xQuad(top + q / rowQuads, left + q % rowQuads * 4);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            low = max(low, bits[i] >= SIGN ? bits[i] - SIGN : 0);
            high = max(high, bits[i] >= SIGN ? 0 : bits[i]);
        }
    }
    atomicMax(below[team], low);
    atomicMax(above[team], high);
    barrier();
    if (quads == 0) return;

    Rule rule = choose(below[team], above[team]);
    for (uint q = member; q < quads; q += TEAM) {
        uint row = top + q / rowQuads, k = left + q % rowQuads * 4;
        codes[row * p.target.codeStride + k / 4] = encode(uintBitsToFloat(xQuad(row, k)), k, rule);
    }
    if (member != 0) return;
    uint at = (p.rows.first + top) / p.target.blockRows * p.target.blockStride;
    blocks[at + block % across] = rule.finite ? floatBitsToUint(rule.scale) : NAN;
    // Only a block that spans its row has a zero point, so it has this word to itself.
    if (wZEROS) blocks[at + p.target.zerosAt] = uint(int(rule.zero)) & 0xFF;
}
