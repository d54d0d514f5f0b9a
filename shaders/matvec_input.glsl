// Puts a segment of x in shared memory for matvec.comp, as values or as int8 codes. Threads take adjacent quads, so
// the loads coalesce, and a workgroup pays for a norm or a quantizer once, whatever its rows.

#ifdef INTEGER
const uint SEGMENT_VECTORS = SEGMENT / 16;
#else
const uint SEGMENT_VECTORS = SEGMENT / 4;
#endif
// A spare vector after every eight staggers the banks for lanes that read one run each.
const uint TOKEN_VECTORS = SEGMENT_VECTORS + SEGMENT_VECTORS / 8;
uint vectorAt(uint t, uint i) { return t * TOKEN_VECTORS + i + i / 8; }

#ifdef INTEGER
// Words, since threads that write parts of one vector may lose each other's on Metal.
shared uint segment[4 * TOKENS * TOKEN_VECTORS];

uvec4 stagedCodes(uint i) { return uvec4(segment[4 * i], segment[4 * i + 1], segment[4 * i + 2], segment[4 * i + 3]); }
#else
shared vec4 segment[TOKENS * TOKEN_VECTORS];
#endif

// Tokens beyond the live ones repeat the last, so that the loops need no branch.
uint tokenAt(uint t) { return min(t, live - 1); }

#ifdef FUSED
layout(binding = 16) readonly buffer NormWeight { vec4 normWeight[]; };
layout(binding = 17) readonly buffer NormBias { vec4 normBias[]; };
layout(binding = 18) writeonly buffer Normed { vec4 normed[]; };
layout(binding = 19) writeonly buffer QuantizedCodes { uint quantizedCodes[]; };
layout(binding = 20) writeonly buffer QuantizedBlocks { uint quantizedBlocks[]; };

#define REDUCED TOKENS
#include "reduce.glsl"
#include "rule.glsl"

float means[TOKENS], gains[TOKENS];
// Each block's range as quantize.comp keeps it, and then its scale and multiplier.
shared uint below[BLOCKS == 0 ? 4 : TOKENS * BLOCKS], above[BLOCKS == 0 ? 4 : TOKENS * BLOCKS];
shared float zeros[(TOKENS + 3) / 4 * 4];

vec4 source(uint t, uint quad) { return uintBitsToFloat(xvectors[tokenAt(t) * (p.k / 4) + quad]); }

// The quantizer finds its range in one pass and its codes in another, which must see the same bits.
vec4 normalized(uint t, uint quad) {
    if (NORM == 0) return source(t, quad);
    precise vec4 value = (NORM == LAYER_NORM ? source(t, quad) - means[t] : source(t, quad)) * gains[t] * normWeight[quad];
    if (NORM == LAYER_NORM) value += normBias[quad];
    return value;
}

// The quads of a token that a thread has in flight in a pass over the whole row.
const uint BATCH = TOKENS > 2 ? 1 : 4;

// Sets each token's mean or, about that, its gain.
void averageRows(bool squared) {
    float results[TOKENS];
    [[unroll]] for (uint t = 0; t < TOKENS; t++) results[t] = 0.0;
    for (uint first = THREAD; first < p.k / 4; first += BATCH * LOCAL) {
        [[unroll]] for (uint i = 0; i < BATCH * TOKENS; i++) {
            uint t = i % TOKENS, quad = first + i / TOKENS * LOCAL;
            vec4 v = source(t, min(quad, p.k / 4 - 1)) - means[t];
            results[t] += quad < p.k / 4 ? dot(v, squared ? v : vec4(1)) : 0.0;
        }
    }
    [[unroll]] for (uint t = 0; t < TOKENS; t++) offer(SUM, t, floatBitsToUint(results[t]));
    barrier();
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        float mean = uintBitsToFloat(total(SUM, t)) / float(p.k);
        if (squared) gains[t] = inversesqrt(mean + p.epsilon);
        else means[t] = mean;
    }
}

void measureNorm() {
    [[unroll]] for (uint t = 0; t < TOKENS; t++) means[t] = 0.0;
    if (NORM == LAYER_NORM) {
        averageRows(false);
        barrier();
    }
    averageRows(true);
}

uint blockAt(uint t, uint k) { return t * BLOCKS + xBlock(k); }

void raiseRange(uint block, uvec2 range) {
    if (xZEROS) atomicMax(below[block], range.x);
    atomicMax(above[block], xZEROS ? range.y : max(range.x, range.y));
}

void chooseRules() {
    for (uint i = THREAD; i < TOKENS * BLOCKS; i += LOCAL) below[i] = above[i] = 0;
    barrier();
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        uvec2 range = uvec2(0);
        for (uint first = THREAD; first < p.k / 4; first += BATCH * LOCAL) {
            vec4 values[BATCH];
            [[unroll]] for (uint i = 0; i < BATCH; i++) values[i] = normalized(t, min(first + i * LOCAL, p.k / 4 - 1));
            [[unroll]] for (uint i = 0; i < BATCH; i++) {
                range = widenRange(xGROUP == 0 ? range : uvec2(0), floatBitsToUint(values[i]));
                if (xGROUP != 0 && first + i * LOCAL < p.k / 4) raiseRange(blockAt(t, 4 * (first + i * LOCAL)), range);
            }
        }
        if (xGROUP == 0) raiseRange(t, range);
    }
    barrier();
    for (uint i = THREAD; i < TOKENS * BLOCKS; i += LOCAL) {
        Rule rule = chooseRule(xCODE, xZEROS, below[i], above[i]);
        uint t = i / max(BLOCKS, 1), at = xBlockRow(t), scale = rule.finite ? floatBitsToUint(rule.scale) : NAN;
        below[i] = scale;
        above[i] = floatBitsToUint(rule.multiplier);
        if (xZEROS) zeros[t] = rule.zero;
        if (groupIndex() != 0 || p.firstColumn != 0 || t >= live) continue;
        quantizedBlocks[at + i - t * BLOCKS] = scale;
        if (xZEROS) quantizedBlocks[at + p.x.zerosAt] = uint(int(rule.zero)) & 0xFF;
    }
    barrier();
}

Rule ruleAt(uint t, uint k) {
    uint i = blockAt(t, k);
    return Rule(uintBitsToFloat(below[i]), uintBitsToFloat(above[i]), xZEROS ? zeros[t] : 0.0, below[i] != NAN);
}

// The quad of x at column k: f32 values, or 8-bit codes if it is quantized.
uvec4 make(uint t, uint k) {
    vec4 values = normalized(t, k / 4);
    return BLOCKS == 0 ? floatBitsToUint(values) : uvec4(encodeQuad(xCODE, xZEROS, values, ruleAt(t, k)), 0, 0, 0);
}
#endif

const bool MAKES = NORM != 0 || BLOCKS != 0;

void measure() {
#ifdef FUSED
    if (NORM != 0) measureNorm();
    if (BLOCKS != 0) chooseRules();
#endif
}

// The workgroups share out the writing of what the kernel makes of x, which other nodes may read and a comparison checks.
void publish() {
#ifdef FUSED
    for (uint quad = threadIndex(); MAKES && p.firstColumn == 0 && quad < p.k / 4; quad += groupCount() * LOCAL) {
        [[unroll]] for (uint t = 0; t < TOKENS; t++) {
            if (NORM != 0 && t < live) normed[t * (p.k / 4) + quad] = normalized(t, quad);
            if (BLOCKS != 0 && t < live) quantizedCodes[t * (p.k / 4) + quad] = make(t, 4 * quad).x;
        }
    }
#endif
}

// The scale and zero point of x at column k.
vec2 inputFactors(uint t, uint k) {
#ifdef FUSED
    if (BLOCKS != 0) return vec2(ruleAt(t, k).scale, ruleAt(t, k).zero);
#endif
    return vec2(xScale(tokenAt(t), k), xZero(tokenAt(t), k));
}

// Those of a thread's run, for integer sums. Loaded later, they would queue behind the next segment's weights.
vec2 heldFactors[TOKENS];

void holdFactors(uint k) {
#ifdef INTEGER
    [[unroll]] for (uint t = 0; t < TOKENS; t++) heldFactors[t] = inputFactors(t, min(k, p.k - 1));
#endif
}

#ifdef INTEGER
// Beyond the row it holds the zero point, so that whatever pads the weights adds nothing.
void stageQuad(uint t, uint quad, uint k) {
    uint codes;
#ifdef FUSED
    if (MAKES) codes = make(t, k).x;
    else
#endif
    codes = xQuad(tokenAt(t), k).x;
    if (RAGGED && k + 4 > p.k) codes |= uint(xZero(tokenAt(t), k) & 0xFF) * 0x01010101u << 8 * (p.k - min(k, p.k));
    segment[4 * vectorAt(t, quad / 4) + quad % 4] = codes;
}
#else
void stageQuad(uint t, uint quad, uint k) {
    vec4 values;
#ifdef FUSED
    if (MAKES) values = decodeQuad(xCODE, make(t, k), vec4(BLOCKS != 0 ? inputFactors(t, k).y : 0.0)) * (BLOCKS != 0 ? inputFactors(t, k).x : 1.0);
    else
#endif
    values = xValues(tokenAt(t), k);
    segment[vectorAt(t, quad)] = values;
}
#endif

// Stages the segment from column first on. Beyond the row it repeats the last quad, so that no branch parts the loads.
void stage(uint first) {
    const uint THREADS = LANES * TEAMS, PASSES = (SEGMENT / 4 + THREADS - 1) / THREADS;
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint quad = pass * THREADS + THREAD, k = min(first + 4 * quad, ceilDiv(p.k, RUN) * RUN - 4);
        if (SEGMENT / 4 < THREADS && quad >= SEGMENT / 4) return;
        [[unroll]] for (uint t = 0; t < TOKENS; t++) stageQuad(t, quad, k);
    }
}
