// What survey.comp leaves for argmax.comp and sample.comp. A row of logits is cut into tiles of 512 quads. A block is
// every 64th quad of a tile, so that threads that take adjacent blocks read adjacent quads:
//
//     ranks   for each logit, an integer that orders as it does; 0 beyond the row
//     peaks   for each block, its greatest rank and the first index that has it

layout(push_constant) uniform Push {
    Rows rows;
    uint k, blocks;
} p;

// The fields of ir.Draw.
struct Draw {
    uint last;
    float above, below, scale;
    uint topK, topP, leastWeight, random;
};

const uint TILE_BLOCKS = 64, BLOCK_QUADS = 8;
const uint NAN_RANK = 0xFFFFFFFFu;

uint quadOf(uint block, uint i) { return (block / TILE_BLOCKS * BLOCK_QUADS + i) * TILE_BLOCKS + block % TILE_BLOCKS; }

// Both zeros have one rank.
uint rankOf(uint bits) {
    uint magnitude = bits & ~SIGN;
    return magnitude > INFINITY ? NAN_RANK : bits >= SIGN ? SIGN - magnitude : SIGN + magnitude;
}

float logitOf(uint rank) { return uintBitsToFloat(rank >= SIGN ? rank - SIGN : SIGN - rank | SIGN); }

uvec2 better(uvec2 a, uvec2 b) { return b.x > a.x || b.x == a.x && b.y < a.y ? b : a; }
