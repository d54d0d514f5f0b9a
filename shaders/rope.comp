#version 450
// Rotates elements i and i + head/2 of each head, a pair to a thread. Cosines and sines come from the host,
// because a driver's are only bounded within ±π.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k, head;
} p;

layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Angles { float angles[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };

void main() {
    uint pair = threadIndex(), token = pair / (p.k / 2), gap = p.head / 2;
    if (token >= liveRows(p.rows)) return;
    uint at = pair / gap * p.head + pair % gap, angle = token * p.head + pair % gap;
    float cosine = angles[angle], sine = angles[angle + gap], a = x[at], b = x[at + gap];
    y[at] = a * cosine - b * sine;
    y[at + gap] = b * cosine + a * sine;
}
