// Quantization of activations, bit for bit as internal/minmax does it. The includer declares STATIC, and push constants:
//   greatestMultiplier        the float8 multiplier for a block whose values are all below 1e-12
//   scale, multiplier, zero   the rule of every finite block, if STATIC

// A range is the bits of the greatest negative and positive magnitudes, which order as integers with NaN on top.
uvec2 widenRange(uvec2 range, uvec4 bits) {
    [[unroll]] for (uint i = 0; i < 4; i++) range = max(range, bits[i] >= SIGN ? uvec2(bits[i] - SIGN, 0) : uvec2(0, bits[i]));
    return range;
}

// A sum with this is a whole number, ties to even, whose low byte is that of the other term. Lavapipe's roundEven sends
// ties away from zero on vectors wider than the processor's.
const float ROUNDER = 12582912.0;

struct Rule { float scale, multiplier, zero; bool finite; };

Rule chooseRule(uint code, bool zeros, uint low, uint high) {
    if (STATIC && max(low, high) < INFINITY) return Rule(p.scale, p.multiplier, p.zero, true);
    float amax = uintBitsToFloat(max(low, high));
    precise float span = zeros ? uintBitsToFloat(low) + uintBitsToFloat(high) : amax;
    if (max(max(low, high), floatBitsToUint(span)) >= INFINITY) return Rule(0.0, 0.0, 0.0, false);
    if (code != INT8) {
        float multiplier = amax > 1e-12 ? divide(code == E4M3 ? 448.0 : 57344.0, amax) : p.greatestMultiplier;
        return Rule(divide(1.0, multiplier), multiplier, 0.0, true);
    }
    float scale = max(divide(span, zeros ? 255.0 : 127.0), uintBitsToFloat(0x00800000u));
    precise float steps = divide(uintBitsToFloat(low), scale) + ROUNDER;
    float zero = zeros ? min(float(floatBitsToInt(steps) - floatBitsToInt(ROUNDER) - 128), 127.0) : 0.0;
    return Rule(scale, divide(1.0, scale), zero, true);
}

// A static multiplier can lift a subnormal x, which a driver may flush, to a float8 code. This gives the magnitude.
vec4 liftSubnormal(vec4 x, vec4 scaled, float multiplier) {
    uvec4 magnitude = floatBitsToUint(x) & ~SIGN;
    precise vec4 lifted = vec4(magnitude) * uintBitsToFloat(0x00800000u) * multiplier * (1.0 / 8388608.0);
    return mix(scaled, lifted, lessThan(magnitude, uvec4(0x00800000u)));
}

uint encodeQuad(uint code, bool zeros, vec4 x, Rule rule) {
    precise vec4 scaled = x * rule.multiplier;
    if (STATIC && code != INT8) scaled = liftSubnormal(x, scaled, rule.multiplier);
    precise vec4 whole = scaled + ROUNDER + rule.zero;
    uvec4 bytes = floatBitsToUint(clamp(whole, ROUNDER - (zeros || STATIC ? 128.0 : 127.0), ROUNDER + 127.0));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (code != INT8) bytes[i] = encodeFloat8(code, scaled[i]) & 0x7F | floatBitsToUint(x[i]) >> 31 << 7;
    }
    return rule.finite ? packBytes(bytes) : 0;
}
