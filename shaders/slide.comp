#version 450
// Unfold, Fold and Pool, an element of the result to a thread. Adjacent threads take adjacent channels.
// Each image counts as a row.
#include "common.glsl"
#include "codes.glsl"
#include "ieee.glsl"
#include "combine.glsl"
#include "window.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    Window window;
    // The window's rows, the elements of y for each image, and Unfold's padding.
    uint down, elements, fill;
} p;

const uint UNFOLD = 0, FOLD = 1, POOL = 2;
layout(constant_id = 12) const uint MODE = UNFOLD;
layout(constant_id = 13) const uint REDUCTION = SUM;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) writeonly buffer Y { uint y[]; };

// The row of Unfold's result in which a tap covers a pixel, or OUTSIDE.
uint patchAt(Window w, uint pixel, uvec2 tap) {
    uint row = pixel / w.image.y;
    uvec2 padded = uvec2(row % w.image.x, pixel % w.image.y) + w.before, reach = tap * w.dilation, place = (padded - reach) / w.stride;
    if (any(lessThan(padded, reach)) || place * w.stride != padded - reach || any(greaterThanEqual(place, w.places))) return OUTSIDE;
    return (((row / w.image.x * w.places.x + place.x) * w.places.y + place.y) * p.down + tap.x) * w.across + tap.y;
}

void main() {
    Window w = p.window;
    uint i = threadIndex(), index = i / w.channels, channel = i % w.channels, taps = p.down * w.across;
    if (i >= liveRows(p.rows) * p.elements) return;
    if (MODE == UNFOLD) {
        uint pixel = pixelAt(w, placeAt(w, index / taps), tapAt(w, index % taps));
        y[i] = pixel == OUTSIDE ? p.fill : x[pixel * w.channels + channel];
        return;
    }
    Place place = placeAt(w, index);
    uint result = startOf(REDUCTION);
    for (uint r = 0; r < p.down; r++) {
        for (uint c = 0; c < w.across; c++) {
            uint at = MODE == FOLD ? patchAt(w, index, uvec2(r, c)) : pixelAt(w, place, uvec2(r, c));
            if (at != OUTSIDE) result = combine(REDUCTION, result, x[at * w.channels + channel]);
        }
    }
    y[i] = result;
}
