// The peak of a softmax that has seen nothing.
const float NO_PEAK = -1e38;

// What weights under one peak must be multiplied by to lie under another, no lower.
float fade(float from, float to) { return exp2(max(from - to, -200.0)); }
