#version 450
// Joins the stretches of context that attention.comp summed apart, a quad of the result to a thread.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint heads, quads, splits;
} p;

layout(binding = 1) readonly buffer Stretches { vec4 stretches[]; };
layout(binding = 2) writeonly buffer Y { vec4 y[]; };

void main() {
    uint head = threadIndex() / p.quads, stride = p.quads + 1, first = head * p.splits * stride;
    if (head / p.heads >= liveRows(p.rows)) return;

    float peak = stretches[first + p.quads].x, weight = 0.0;
    for (uint s = 1; s < p.splits; s++) peak = max(peak, stretches[first + s * stride + p.quads].x);
    vec4 sum = vec4(0);
    for (uint s = 0; s < p.splits; s++) {
        vec2 summary = stretches[first + s * stride + p.quads].xy;
        float fade = exp(max(summary.x - peak, -200.0));
        weight += fade * summary.y;
        sum += fade * stretches[first + s * stride + threadIndex() % p.quads];
    }
    y[threadIndex()] = sum / weight;
}
