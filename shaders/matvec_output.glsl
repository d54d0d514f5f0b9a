// The end of matvec.comp: each team's sums are joined, and thread j finishes the workgroup's row j for every token.

layout(binding = 5) readonly buffer WBias { float wBias[]; };
layout(binding = 6) readonly buffer Residual { float residual[]; };
layout(binding = 7) writeonly buffer WResults { float wResults[]; };

#ifdef FUSED
layout(binding = 10) readonly buffer UBias { float uBias[]; };
layout(binding = 11) writeonly buffer UResults { float uResults[]; };
layout(binding = 14) readonly buffer VBias { float vBias[]; };
layout(binding = 15) writeonly buffer VResults { float vResults[]; };
layout(binding = 21) readonly buffer Angles { vec4 angles[]; };
layout(binding = 22) readonly buffer Slots { uint slots[]; };
// What RoPE or the activation makes of the results.
layout(binding = 23) writeonly buffer WTurned { vec4 wTurned[]; };
layout(binding = 24) writeonly buffer UTurned { vec4 uTurned[]; };
layout(binding = 25) writeonly buffer UPool { uint uPool[]; };
layout(binding = 26) writeonly buffer VPool { uint vPool[]; };

#include "activation.glsl"

shared float results[TOKENS * GROUP_ROWS];

vec4 resultsAt(uint t, uint four) {
    uint at = t * GROUP_ROWS + 4 * four;
    return vec4(results[at], results[at + 1], results[at + 2], results[at + 3]);
}

// Takes four results of a token through the nodes that follow the product.
void follow(uint t, uint four) {
    Place at = placeOf(four);
    uint quads = rowsIn(at.matrix) / 4, quad = at.row / 4;
    if (quad >= quads) return;
    vec4 v = resultsAt(t, four), partner = resultsAt(t, (four + HALF_FOURS) % (GROUP_ROWS / 4));
    if (FUNCTION != 0 && at.matrix == 0) {
        [[unroll]] for (uint i = 0; i < 4; i++) v[i] = activate(FUNCTION, v[i], p.cap);
        wTurned[t * quads + quad] = GATED ? v * partner : v;
    }
    if (has(ROTATED, at.matrix)) {
        uint angle = t * HEAD / 4 + quad % (HEAD / 8);
        v = v * angles[angle] + (four < HALF_FOURS ? -partner : partner) * angles[angle + HEAD / 8];
        if (at.matrix == 0) wTurned[t * quads + quad] = v;
        else uTurned[t * quads + quad] = v;
    }
    if (!has(STORED, at.matrix)) return;
    const uint WORDS = BITS_OF(CACHE) / 8;
    uvec4 words = cacheWords(CACHE, v);
    [[unroll]] for (uint i = 0; i < WORDS; i++) {
        uint word = (slots[t] * quads + quad) * WORDS + i;
        if (at.matrix == 1) uPool[word] = words[i];
        else vPool[word] = words[i];
    }
}
#endif

// What a row's sum is multiplied by and added to. It is loaded at the start, so that the end waits for no memory.
float rowScale, rowBias, residuals[TOKENS];

void fetchTail() {
    Place at = placeOf(THREAD / 4);
    uint row = at.row + THREAD % 4;
    rowScale = rowBias = 0.0;
    [[unroll]] for (uint t = 0; t < TOKENS; t++) residuals[t] = 0.0;
    if (THREAD >= GROUP_ROWS || row >= rowsIn(at.matrix)) return;
    [[unroll]] for (uint t = 0; t < TOKENS && RESIDUAL; t++) residuals[t] = residual[tokenAt(t) * p.columns + p.firstColumn + row];
#ifdef FUSED
    if (MATRICES > 2 && at.matrix == 2) {
        rowScale = vLateScale(row);
        if (has(BIASED, 2)) rowBias = vBias[row];
        return;
    }
    if (MATRICES > 1 && at.matrix == 1) {
        rowScale = uLateScale(row);
        if (has(BIASED, 1)) rowBias = uBias[row];
        return;
    }
#endif
    rowScale = wLateScale(row);
    if (has(BIASED, 0)) rowBias = wBias[p.firstColumn + row];
}

// No subgroup has fewer than four threads.
shared uint teamParts[LANES * GROUP_ROWS / (SPANS ? 4 : 1)];

void offerRow(uint r, uint bits) {
#ifdef SUBGROUP
    if (SPANS) {
        bits = WHOLE ? sumLanes(bits) : floatBitsToUint(sumLanes(uintBitsToFloat(bits)));
        if (leadsSubgroup()) teamParts[subgroupIndex() * ROWS + r] = bits;
        return;
    }
#endif
    teamParts[THREAD * ROWS + r] = bits;
}

float rowTotal() {
    uint count = LANES, bits = 0;
#ifdef SUBGROUP
    if (SPANS) count = subgroupCount() / TEAMS;
#endif
    for (uint i = 0; i < count; i++) {
        uint part = teamParts[(THREAD / ROWS * count + i) * ROWS + THREAD % ROWS];
        bits = WHOLE ? bits + part : floatBitsToUint(uintBitsToFloat(bits) + uintBitsToFloat(part));
    }
    return WHOLE ? float(int(bits)) : uintBitsToFloat(bits);
}

void write(uint t, float value) {
    Place at = placeOf(THREAD / 4);
    uint row = at.row + THREAD % 4;
    if (t >= live || row >= rowsIn(at.matrix)) return;
#ifdef FUSED
    results[t * GROUP_ROWS + THREAD] = value;
    if (MATRICES > 2 && at.matrix == 2) vResults[t * p.n[2] + row] = value;
    else if (MATRICES > 1 && at.matrix == 1) uResults[t * p.n[1] + row] = value;
    else
#endif
    wResults[t * p.columns + p.firstColumn + row] = value;
}

void finish() {
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t > 0) barrier();
        [[unroll]] for (uint r = 0; r < ROWS; r++) offerRow(r, sums[t * ROWS + r]);
        barrier();
        if (THREAD >= GROUP_ROWS) continue;
        float value = rowTotal() * (WHOLE ? heldFactors[t].x * rowScale : rowScale);
        if (BIASED != 0) value += rowBias;
        write(t, RESIDUAL ? value + residuals[t] : value);
    }
#ifdef FUSED
    if (FUNCTION == 0 && ROTATED == 0 && STORED == 0) return;
    barrier();
    for (uint i = THREAD; i < live * GROUP_ROWS / 4; i += LOCAL) follow(i / (GROUP_ROWS / 4), i % (GROUP_ROWS / 4));
#endif
}
