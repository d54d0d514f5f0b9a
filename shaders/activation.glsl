// The elementwise functions, by the values of ir.Function, where 0 is the identity.
const uint SILU = 1, GELU = 2, SOFT_CAP = 3, EXACT_GELU = 4, TIMES = 5;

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

float activate(uint function, float x, float cap) {
    if (function == SILU) return x * sigmoid(x);
    if (function == GELU) {
        float near = clamp(x, -20.0, 20.0);
        return x * sigmoid(1.5957691216 * (near + 0.044715 * near * near * near));
    }
    if (function == SOFT_CAP) return cap * (2.0 * sigmoid(2.0 * x / cap) - 1.0);
    if (function == EXACT_GELU) return x * normalBelow(x);
    if (function == TIMES) return x * cap;
    return x;
}
