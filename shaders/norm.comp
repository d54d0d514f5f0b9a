#version 450
// RMSNorm, or LayerNorm if CENTRED. One workgroup takes a row, which may be one head of a token.
//
// variant base:
// variant subgroup: -DSUBGROUP
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    float epsilon;
} p;

layout(constant_id = 12) const bool CENTRED = false;

layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Weight { float weight[]; };
layout(binding = 3) readonly buffer Bias { float bias[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };

#define REDUCED 2
#include "reduce.glsl"

float rowMean(uint index, float sum) {
    offer(SUM, index, floatBitsToUint(sum));
    barrier();
    return uintBitsToFloat(total(SUM, index)) / float(p.k);
}

void main() {
    if (groupIndex() >= liveRows(p.rows)) return;
    uint at = groupIndex() * p.k;

    // The variance is taken about the mean, in a second pass, since a difference of two sums would cancel.
    float mean = 0.0, squares = 0.0;
    if (CENTRED) {
        for (uint i = THREAD; i < p.k; i += LOCAL) mean += x[at + i];
        mean = rowMean(0, mean);
    }
    for (uint i = THREAD; i < p.k; i += LOCAL) squares += (x[at + i] - mean) * (x[at + i] - mean);
    float scale = inversesqrt(rowMean(1, squares) + p.epsilon);
    for (uint i = THREAD; i < p.k; i += LOCAL) {
        float value = (x[at + i] - mean) * scale * weight[i];
        y[at + i] = CENTRED ? value + bias[i] : value;
    }
}
