// The greatest of a row's peaks, found by a whole workgroup.

layout(binding = 1) readonly buffer Peaks { uvec4 peakPairs[]; };

shared uint bestRank, bestIndex;

// Returns its rank and its index, which is −1 for a NaN. Own is the greatest rank that this thread read.
uvec2 bestOf(uint row, out uint own) {
    if (THREAD == 0) {
        bestRank = 0;
        bestIndex = p.k;
    }
    uvec2 best = uvec2(0);
    uint pairs = p.blocks / 2;
    for (uint first = THREAD; first < pairs; first += 4 * LOCAL) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint at = first + i * LOCAL;
            uvec4 pair = peakPairs[row * pairs + (at < pairs ? at : first)];
            best = better(better(best, pair.xy), pair.zw);
        }
    }
    own = best.x;
    barrier();
    atomicMax(bestRank, best.x);
    barrier();
    if (best.x == bestRank) atomicMin(bestIndex, best.y);
    barrier();
    return uvec2(bestRank, bestRank == NAN_RANK ? ~0u : bestIndex);
}
