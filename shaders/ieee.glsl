// Arithmetic on the bits of floats, as IEEE 754 defines it. Drivers may flush subnormals, drop the sign of a zero,
// assume that there is no NaN and divide loosely, so only sums and products of normal numbers are left to them.

const uint LEAST_NORMAL = 0x00800000u, ONE = 0x3F800000u;

float real(uint bits) { return uintBitsToFloat(bits); }

uint magnitudeOf(uint x) { return x & ~SIGN; }

bool eitherNaN(uint a, uint b) { return max(magnitudeOf(a), magnitudeOf(b)) > INFINITY; }

// digits × 2^exponent, with digits from 2²³ to below 2²⁴.
struct Scaled { uint digits; int exponent; };

// For a finite magnitude other than 0.
Scaled scaledOf(uint magnitude) {
    int shift = max(23 - findMSB(magnitude), 0);
    return Scaled(magnitude << shift & 0x7FFFFFu | LEAST_NORMAL, max(int(magnitude >> 23), 1) - shift - 150);
}

// The float nearest to digits × 2^exponent, ties to even, for digits from 1 to 2³¹.
uint nearestFloat(uint digits, int exponent) {
    int dropped = max(findMSB(digits) - 23, -149 - exponent);
    if (dropped > 31) return 0;
    uint kept = dropped <= 0 ? digits << -dropped : digits + (1u << dropped - 1) - 1 + (digits >> dropped & 1) >> dropped;
    return min((uint(min(exponent + dropped + 149, 255)) << 23) + kept, INFINITY);
}

uint floatOfInt(uint n) { return n == 0 ? 0 : nearestFloat(n >= SIGN ? 0 - n : n, 0) | n & SIGN; }

// Truncates and saturates. A NaN gives 0.
uint intOfFloat(uint x) {
    if (magnitudeOf(x) > INFINITY) return 0;
    return magnitudeOf(x) >= 158u << 23 ? ~SIGN + (x >> 31) : uint(int(real(x)));
}

// x × 2¹⁴⁹, for a small x.
uint lifted(uint x) { return magnitudeOf(x) < LEAST_NORMAL ? floatBitsToUint(float(magnitudeOf(x))) | x & SIGN : x + (149u << 23); }

// Beside 2⁻¹⁰⁰ a subnormal changes nothing, and none can arise. Smaller pairs are lifted out of that range.
uint sumOf(uint a, uint b) {
    bool small = max(magnitudeOf(a), magnitudeOf(b)) < 27u << 23;
    precise float sum = real(small ? lifted(a) : a) + real(small ? lifted(b) : b);
    uint bits = floatBitsToUint(sum), size = magnitudeOf(bits);
    uint lowered = (size < 150u << 23 ? uint(real(size)) : size - (149u << 23)) | bits & SIGN;
    return size == 0 ? a & b & SIGN : small ? lowered : bits;
}

uint productOf(uint a, uint b) {
    uint low = min(magnitudeOf(a), magnitudeOf(b)), high = max(magnitudeOf(a), magnitudeOf(b));
    precise float product = real(low) * real(high);
    uint size = magnitudeOf(floatBitsToUint(product));
    if (low != 0 && min(low, size) <= LEAST_NORMAL) {
        Scaled x = scaledOf(low), y = scaledOf(high);
        uint digits, rest;
        umulExtended(x.digits << 7, y.digits << 8, digits, rest);
        size = high >= INFINITY ? high : nearestFloat(digits | min(rest, 1), x.exponent + y.exponent + 17);
    }
    return size | (a ^ b) & SIGN;
}

uint quotientOf(uint a, uint b) {
    uint top = magnitudeOf(a), bottom = magnitudeOf(b);
    Scaled x = scaledOf(top), y = scaledOf(bottom);
    // The driver's quotient is a few units off, so the remainder fits 32 bits and says how many.
    float inverse = 1.0 / float(y.digits);
    uint digits = uint(float(x.digits) * inverse * 33554432.0);
    digits += uint(int(roundEven(float(int((x.digits << 25) - digits * y.digits)) * inverse)));
    uint rest = (x.digits << 25) - digits * y.digits;
    uint size = nearestFloat(digits - (rest >> 31) << 1 | min(rest, 1), x.exponent - y.exponent - 26);
    if (top == 0 || bottom == INFINITY) size = 0;
    if (top == INFINITY || bottom == 0) size = INFINITY;
    if (eitherNaN(a, b) || top == bottom && (top == 0 || top == INFINITY)) size = NAN;
    return size | (a ^ b) & SIGN;
}

uint floorOf(uint x) {
    if (magnitudeOf(x) < ONE) return x > SIGN ? ONE | SIGN : x & SIGN;
    return magnitudeOf(x) < 150u << 23 ? floatBitsToUint(floor(real(x))) : x;
}

// A sum beside 2²³ rounds ties to even. Lavapipe's roundEven does not, on vectors wider than the processor's.
uint nearestOf(uint x) {
    precise float shifted = real(magnitudeOf(x)) + 8388608.0;
    return magnitudeOf(x) < 150u << 23 ? floatBitsToUint(float(floatBitsToUint(shifted) - (150u << 23))) | x & SIGN : x;
}

// An integer that orders as x does, with −0 just below 0.
int rankOf(uint x) { return int(x >= SIGN ? x ^ ~SIGN : x); }

bool equals(uint a, uint b) { return !eitherNaN(a, b) && (a == b || magnitudeOf(a | b) == 0); }

bool isBelow(uint a, uint b) { return !eitherNaN(a, b) && rankOf(a) < rankOf(b) && magnitudeOf(a | b) != 0; }

uint lesserOf(uint a, uint b) { return eitherNaN(a, b) ? NAN : rankOf(a) < rankOf(b) ? a : b; }

uint greaterOf(uint a, uint b) { return eitherNaN(a, b) ? NAN : rankOf(a) > rankOf(b) ? a : b; }
