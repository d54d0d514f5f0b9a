#version 450
// y = f(a), f(a) × b or a + b. Each element counts as a row.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    float cap;
} p;

// The values of ir.Function, where 0 is the identity.
const uint SILU = 1, GELU = 2, SOFT_CAP = 3, EXACT_GELU = 4, TIMES = 5;
const uint ADD = 1, MULTIPLY = 2;
layout(constant_id = 12) const uint FUNCTION = 0;
layout(constant_id = 13) const uint COMBINE = 0;

layout(binding = 1) readonly buffer A { float a[]; };
layout(binding = 2) readonly buffer B { float b[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };

// The exponent is never positive, so nothing overflows. Drivers' own tanh can give NaN for large arguments.
float sigmoid(float x) {
    float small = exp(-abs(x));
    return (x < 0.0 ? small : 1.0) / (1.0 + small);
}

// The normal distribution function, from Abramowitz and Stegun's formula 7.1.26, which is good to 7.5e-8 here.
float normalBelow(float x) {
    float z = min(abs(x), 20.0) * 0.70710678, t = 1.0 / (1.0 + 0.3275911 * z);
    float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    float tail = 0.5 * series * exp(-z * z);
    return x < 0.0 ? tail : 1.0 - tail;
}

float activate(float x) {
    if (FUNCTION == SILU) return x * sigmoid(x);
    if (FUNCTION == GELU) {
        float near = clamp(x, -20.0, 20.0);
        return x * sigmoid(1.5957691216 * (near + 0.044715 * near * near * near));
    }
    if (FUNCTION == SOFT_CAP) return p.cap * (2.0 * sigmoid(2.0 * x / p.cap) - 1.0);
    if (FUNCTION == EXACT_GELU) return x * normalBelow(x);
    if (FUNCTION == TIMES) return x * p.cap;
    return x;
}

void main() {
    uint i = threadIndex();
    if (i >= liveRows(p.rows)) return;
    float value = activate(a[i]);
    y[i] = COMBINE == ADD ? value + b[i] : COMBINE == MULTIPLY ? value * b[i] : value;
}
