// What the attention kernels share. A row is one query head of one token, and rows count through all tokens.
// Scores are in powers of two. A softmax in progress is a peak, the total of the weights 2^(score − peak), and
// the sums of the values under those weights.
//
// A context may be cut into p.splits stretches, each with its own workgroup. With one, a kernel writes the result.
// Otherwise merge.comp joins what they leave: for each (row, split), DIM sums, then the peak and the total.
#include "codes.glsl"
#include "attention_fade.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint splits, window;
    float scale;
} p;

layout(constant_id = 12) const uint CODE = F16;
layout(constant_id = 13) const uint DIM = 64;
layout(constant_id = 14) const uint KV_HEADS = 1;
// The query heads of one KV head.
layout(constant_id = 15) const uint GROUP = 1;
layout(constant_id = 16) const uint PAGE = 16;
// The size of the workgroup, by which older MoltenVK cannot size an array.
layout(constant_id = 17) const uint THREADS = 128;
// Whether unpackHalf2x16 keeps subnormals.
layout(constant_id = 18) const bool SUBNORMALS = false;

const uint QUADS = DIM / 4;
const float LOG2_E = 1.44269504;

layout(binding = 1) readonly buffer Q { vec4 q[]; };
// The pools are not declared readonly, which would let Mesa move a load that is meant to be early down to its use.
layout(binding = 2) buffer Keys4 { uint keys4[]; };
layout(binding = 2) buffer Keys8 { uvec2 keys8[]; };
layout(binding = 2) buffer Keys16 { uvec4 keys16[]; };
layout(binding = 3) buffer Values4 { uint values4[]; };
layout(binding = 3) buffer Values8 { uvec2 values8[]; };
layout(binding = 3) buffer Values16 { uvec4 values16[]; };
layout(binding = 4) readonly buffer Pages { uint pages[]; };
layout(binding = 5) readonly buffer Firsts { uint firsts[]; };
layout(binding = 6) readonly buffer Lengths { uint lengths[]; };
layout(binding = 7) writeonly buffer Y { vec4 y[]; };

// A loop whose turns are dealt out among some threads, of which this one is me. It unrolls, so that its loads overlap.
#define DEAL(i, count, me, threads) \
    [[unroll]] for (uint dealt = 0, i = me; dealt < count; dealt += threads, i += threads) if (dealt + threads <= count || i < count)

// A piece is the quads of a pool's row that one load brings, at most 16 bytes. at counts pieces.
#define PIECE(pool, quads, at) \
    (quads * BITS_OF(CODE) == 32 ? pool##16[at] : quads * BITS_OF(CODE) == 16 ? uvec4(pool##8[at], 0, 0) : uvec4(pool##4[at], 0, 0, 0))

// The e4m3 codes in bytes 1 and 3, over 256. Moved down one bit they are just that as f16, once NaN's exponent is filled.
vec2 shrunkPair(uint bits) {
    if (!SUBNORMALS) return e4m3Pair(bits >> 8) * (1.0 / 256.0);
    uint magnitude = bits >> 1 & 0x3F803F80u;
    return unpackHalf2x16(magnitude | magnitude + 0x00800080u & 0x40004000u | bits & 0x80008000u);
}

// What pieceQuad's results must be multiplied by.
float poolUnit() { return CODE == E4M3 ? 256.0 : 1.0; }

vec4 halfQuad(uvec4 piece, uint i) { return vec4(unpackHalf2x16(piece[2 * i & 3]), unpackHalf2x16(piece[2 * i + 1 & 3])); }

vec4 pieceQuad(uvec4 piece, uint i) {
    if (CODE == E4M3) return vec4(shrunkPair(piece[i] << 8), shrunkPair(piece[i])).xzyw;
    return CODE == F16 ? halfQuad(piece, i) : uintBitsToFloat(piece);
}

// Positions start to end − 1 of the sequence whose pages are listed from first on.
struct Span { uint first, start, end; };

Span spanOf(uint token) {
    uint end = lengths[token];
    return Span(firsts[token], p.window > 0 ? end - min(end, p.window) : 0, end);
}

// One split's share of a span, in whole tiles. It is empty if start ≥ end.
Span stretchOf(Span span, uint split, uint tile) {
    uint size = ceilDiv(span.end - span.start, p.splits * tile) * tile, start = span.start + split * size;
    return Span(span.first, start, min(span.end, start + size));
}

void emit(uint row, uint split, uint quad, vec4 sum, float peak, float total) {
    if (p.splits == 1) {
        y[row * QUADS + quad] = sum / total;
        return;
    }
    uint at = (row * p.splits + split) * (QUADS + 1);
    y[at + quad] = sum;
    if (quad == 0) y[at + QUADS] = vec4(peak, total, 0, 0);
}

float largest(vec4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

float sumOf(vec4 v) { return v.x + v.y + (v.z + v.w); }
