#version 450
// y = f(a), f(a) × b or a + b. Each element counts as a row.
#include "common.glsl"
#include "activation.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    float cap;
} p;

const uint ADD = 1, MULTIPLY = 2;
layout(constant_id = 12) const uint FUNCTION = 0;
layout(constant_id = 13) const uint COMBINE = 0;

layout(binding = 1) readonly buffer A { float a[]; };
layout(binding = 2) readonly buffer B { float b[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };

void main() {
    uint i = threadIndex();
    if (i >= liveRows(p.rows)) return;
    float value = activate(FUNCTION, a[i], p.cap);
    y[i] = COMBINE == ADD ? value + b[i] : COMBINE == MULTIPLY ? value * b[i] : value;
}
