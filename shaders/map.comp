#version 450
// Evaluates a formula for each element. The formula is in constants, so a driver unrolls the loop over its terms and
// keeps one verb of each. Shapes and numbers are pushed, so that they share a pipeline. Each element counts as a row.
#define EXACT
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "ieee.glsl"
#include "functions.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    // The result's axes from the last, and for each a byte with a bit for every repeated operand that has it.
    uint rank, sizes[8], spans[2];
    uint numbers[17];
} p;

// The values of ir.Verb.
const uint ARGUMENT = 1, NUMBER = 2, NEGATE = 3, MAGNITUDE = 4, FLOOR = 5, NEAREST = 6, ROUNDED = 7, SQRT = 8, EXP = 9, LOG = 10,
           TANH = 11, ERF = 12, SIGMOID = 13, PLUS = 14, MINUS = 15, PRODUCT = 16, QUOTIENT = 17, LESSER = 18, GREATER = 19,
           BELOW = 20, EQUAL = 21, THROUGH = 22, POWER = 23, CHOOSE = 24;

layout(constant_id = 12) const uint TERMS = 1;
// A bit for each verb in use, so that the others go before the loop is unrolled.
layout(constant_id = 13) const uint VERBS = 0;
// A bit for each operand that is read, that is repeated and so bound whole, and that is int32.
layout(constant_id = 14) const uint READ = 0;
layout(constant_id = 15) const uint REPEATED = 0;
layout(constant_id = 16) const uint INTS = 0;
layout(constant_id = 17) const bool INT_RESULT = false;

// A term is the bits of a negative NaN that holds [verb: 5][C: 6][B: 6][A: 6]. An argument's or a number's A is its
// index, and ROUNDED's B is the type. Any other bits are a number that the push constants had no room for.
layout(constant_id = 18) const uint T0 = 0; layout(constant_id = 19) const uint T1 = 0;
layout(constant_id = 20) const uint T2 = 0; layout(constant_id = 21) const uint T3 = 0;
layout(constant_id = 22) const uint T4 = 0; layout(constant_id = 23) const uint T5 = 0;
layout(constant_id = 24) const uint T6 = 0; layout(constant_id = 25) const uint T7 = 0;
layout(constant_id = 26) const uint T8 = 0; layout(constant_id = 27) const uint T9 = 0;
layout(constant_id = 28) const uint T10 = 0; layout(constant_id = 29) const uint T11 = 0;
layout(constant_id = 30) const uint T12 = 0; layout(constant_id = 31) const uint T13 = 0;
layout(constant_id = 32) const uint T14 = 0; layout(constant_id = 33) const uint T15 = 0;
layout(constant_id = 34) const uint T16 = 0; layout(constant_id = 35) const uint T17 = 0;
layout(constant_id = 36) const uint T18 = 0; layout(constant_id = 37) const uint T19 = 0;
layout(constant_id = 38) const uint T20 = 0; layout(constant_id = 39) const uint T21 = 0;
layout(constant_id = 40) const uint T22 = 0; layout(constant_id = 41) const uint T23 = 0;
layout(constant_id = 42) const uint T24 = 0; layout(constant_id = 43) const uint T25 = 0;
layout(constant_id = 44) const uint T26 = 0; layout(constant_id = 45) const uint T27 = 0;
layout(constant_id = 46) const uint T28 = 0; layout(constant_id = 47) const uint T29 = 0;
layout(constant_id = 48) const uint T30 = 0; layout(constant_id = 49) const uint T31 = 0;
layout(constant_id = 50) const uint T32 = 0; layout(constant_id = 51) const uint T33 = 0;
layout(constant_id = 52) const uint T34 = 0; layout(constant_id = 53) const uint T35 = 0;
layout(constant_id = 54) const uint T36 = 0; layout(constant_id = 55) const uint T37 = 0;
layout(constant_id = 56) const uint T38 = 0; layout(constant_id = 57) const uint T39 = 0;
layout(constant_id = 58) const uint T40 = 0; layout(constant_id = 59) const uint T41 = 0;
layout(constant_id = 60) const uint T42 = 0; layout(constant_id = 61) const uint T43 = 0;
layout(constant_id = 62) const uint T44 = 0; layout(constant_id = 63) const uint T45 = 0;
layout(constant_id = 64) const uint T46 = 0; layout(constant_id = 65) const uint T47 = 0;

layout(binding = 1) readonly buffer X0 { uint x0[]; };
layout(binding = 2) readonly buffer X1 { uint x1[]; };
layout(binding = 3) readonly buffer X2 { uint x2[]; };
layout(binding = 4) readonly buffer X3 { uint x3[]; };
layout(binding = 5) readonly buffer X4 { uint x4[]; };
layout(binding = 6) readonly buffer X5 { uint x5[]; };
layout(binding = 7) writeonly buffer Y { uint y[]; };

#define HAS(set, i) (((set) >> (i) & 1) != 0)

uint arguments[6];

void readArguments(uint i) {
    uint at[6] = {0, 0, 0, 0, 0, 0}, strides[6] = {1, 1, 1, 1, 1, 1}, rest = p.rows.first + i;
    for (uint axis = 0; REPEATED != 0 && axis < p.rank; axis++) {
        uint size = p.sizes[axis], index = rest % size, spans = p.spans[axis / 4] >> axis % 4 * 8;
        rest /= size;
        [[unroll]] for (uint o = 0; o < 6; o++) {
            at[o] += HAS(spans, o) ? index * strides[o] : 0;
            strides[o] *= HAS(spans, o) ? size : 1;
        }
    }
#define LOAD(o) \
    arguments[o] = HAS(READ, o) ? x##o[HAS(REPEATED, o) ? at[o] : i] : 0; \
    if (HAS(INTS, o)) arguments[o] = floatOfInt(arguments[o]);
    LOAD(0) LOAD(1) LOAD(2) LOAD(3) LOAD(4) LOAD(5)
}

uint roundedTo(uint code, uint x) {
    if (magnitudeOf(x) > INFINITY) return NAN;
    if (code > E5M2) return floatBitsToUint(roundTo(code, real(x)));
    uint byte = encodeFloat8(code, real(x));
    return floatBitsToUint(code == E4M3 ? e4m3Pair(byte).x : exactHalf(byte << 8));
}

uint values[TERMS];

uint evaluate(uint term) {
    uint verb = term > (INFINITY | SIGN) ? term >> 18 & 31 : 0, value = term;
    uvec3 at = uvec3(term) >> uvec3(0, 6, 12) & 63;
    uint a = values[min(at.x, TERMS - 1)], b = values[min(at.y, TERMS - 1)], c = values[min(at.z, TERMS - 1)];
#define VERB(name, result) if (HAS(VERBS, name)) { if (verb == name) value = result; }
    VERB(ARGUMENT, arguments[min(at.x, 5)])
    VERB(NUMBER, p.numbers[min(at.x, 16)])
    VERB(NEGATE, a ^ SIGN)
    VERB(MAGNITUDE, magnitudeOf(a))
    VERB(FLOOR, floorOf(a))
    VERB(NEAREST, nearestOf(a))
    VERB(ROUNDED, roundedTo(at.y, a))
    VERB(SQRT, sqrtOf(a))
    VERB(EXP, expOf(a))
    VERB(LOG, logOf(a))
    VERB(TANH, tanhOf(a))
    VERB(ERF, erfOf(a))
    VERB(SIGMOID, sigmoidOf(a))
    VERB(PLUS, sumOf(a, b))
    VERB(MINUS, sumOf(a, b ^ SIGN))
    VERB(PRODUCT, productOf(a, b))
    VERB(QUOTIENT, quotientOf(a, b))
    VERB(LESSER, lesserOf(a, b))
    VERB(GREATER, greaterOf(a, b))
    VERB(BELOW, isBelow(a, b) ? ONE : 0)
    VERB(EQUAL, equals(a, b) ? ONE : 0)
    VERB(THROUGH, a)
    VERB(POWER, powerOf(a, b))
    VERB(CHOOSE, magnitudeOf(a) != 0 ? b : c)
    return value;
}

void main() {
    uint i = threadIndex();
    if (i >= liveRows(p.rows)) return;
    readArguments(i);
    uint formula[48] = {
        T0, T1, T2, T3, T4, T5, T6, T7, T8, T9, T10, T11, T12, T13, T14, T15, T16, T17, T18, T19, T20, T21, T22, T23,
        T24, T25, T26, T27, T28, T29, T30, T31, T32, T33, T34, T35, T36, T37, T38, T39, T40, T41, T42, T43, T44, T45, T46, T47,
    };
    [[unroll]] for (uint t = 0; t < TERMS; t++) values[t] = evaluate(formula[t]);
    y[i] = INT_RESULT ? intOfFloat(values[TERMS - 1]) : values[TERMS - 1];
}
