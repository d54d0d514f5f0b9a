// A window over images [N, H, W, C]. Pairs are rows, then columns.
struct Window {
    uvec2 image, places, stride, dilation, before;
    // The window's columns, and the channels that it reads of each pixel.
    uint across, channels;
};

// One place of the window: its image's first pixel, and where its first tap lies. Padding wraps to large numbers.
struct Place { uint first; uvec2 corner; };

// Places are counted along rows, and on through the images.
Place placeAt(Window w, uint index) {
    uint row = index / w.places.y;
    return Place(row / w.places.x * w.image.x * w.image.y, uvec2(row % w.places.x, index % w.places.y) * w.stride - w.before);
}

const uint OUTSIDE = 0xFFFFFFFFu;

// The pixel under a tap, or OUTSIDE.
uint pixelAt(Window w, Place place, uvec2 tap) {
    uvec2 at = place.corner + tap * w.dilation;
    return all(lessThan(at, w.image)) ? place.first + at.x * w.image.y + at.y : OUTSIDE;
}

uvec2 tapAt(Window w, uint index) { return uvec2(index / w.across, index % w.across); }
