// The x of a convolution, which is never in memory: row m is the patch at the window's place m, tap by tap, of one
// group's channels. x's bindings hold the images whole, as f32 or as int8 with one scale and zero point.

// How many channels, 1, 4 or 16, always lie together and aligned.
layout(constant_id = 26) const uint GRAIN = 1;

uint firstChannel;
float imageScale;
int imageZero;

void chooseGroup(uint group) {
    firstChannel = group * p.window.channels;
    imageScale = xScale(0, 0);
    imageZero = xZero(0, 0);
}

Place patchAt(uint m) { return placeAt(p.window, p.rows.first + m); }

// Which of the images' elements column k of a patch is, or OUTSIDE.
uint elementAt(Place place, uint k) {
    uint pixel = pixelAt(p.window, place, tapAt(p.window, k / p.window.channels));
    uint element = pixel * p.x.codeStride * (32 / xBITS) + firstChannel + k % p.window.channels;
    return pixel == OUTSIDE || RAGGED && k >= p.k ? OUTSIDE : element;
}

// The code for what is outside: that of the value 0 in the padding, and beyond the row the 0 that integer.glsl expects.
uint codeOutside(uint k) { return RAGGED && k >= p.k ? 0 : uint(imageZero) & 0xFF; }

// Loads never branch: what is outside reads element 0, and is then replaced.
uint inside(uint element) { return element == OUTSIDE ? 0 : element; }

uint patchQuad(Place place, uint k) {
    const uint CODES = GRAIN == 1 ? 1 : 4, MASK = GRAIN == 1 ? 0xFF : 0xFFFFFFFFu;
    uint quad = 0;
    [[unroll]] for (uint i = 0; i < 4; i += CODES) {
        uint at = elementAt(place, k + i), word = xwords[inside(at) / 4] >> at % 4 * 8;
        quad |= ((at == OUTSIDE ? codeOutside(k + i) * 0x01010101 : word) & MASK) << 8 * i;
    }
    return quad;
}

// The 16 codes at column k.
uvec4 patchVector(Place place, uint k) {
    if (GRAIN == 16) {
        uint at = elementAt(place, k);
        uvec4 codes = xvectors[inside(at) / 16];
        return at == OUTSIDE ? uvec4(codeOutside(k) * 0x01010101) : codes;
    }
    uvec4 codes = uvec4(0);
    [[dont_unroll]] for (uint i = 0; i < 16; i += 4) codes = uvec4(codes.yzw, patchQuad(place, k + i));
    return codes;
}

// The quad of codes at column k, less the zero point. Beyond the row they are anything.
ivec4 patchCentred(Place place, uint k) { return (ivec4(patchQuad(place, k)) << ivec4(24, 16, 8, 0) >> 24) - imageZero; }

// The values of the quad at column k, and 0 beyond the row.
vec4 patchValues(Place place, uint k) {
    if (xCODE == INT8) return mix(vec4(0), vec4(patchCentred(place, k)) * imageScale, lessThan(k + uvec4(0, 1, 2, 3), uvec4(p.k)));
    uvec4 bits, at;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        at[i] = GRAIN == 1 || i == 0 ? elementAt(place, k + i) : at.x;
        if (GRAIN == 1) bits[i] = xwords[inside(at[i])];
    }
    if (GRAIN != 1) bits = xvectors[inside(at.x) / 4];
    return mix(uintBitsToFloat(bits), vec4(0), equal(at, uvec4(OUTSIDE)));
}
