#version 450
// The least that a dependent dispatch can do: one thread counts on from the dispatch before.
layout(local_size_x = 1) in;

layout(binding = 0) buffer Results { uint count; };
layout(push_constant) uniform Push { uint first; } p;

void main() { count = p.first != 0 ? 1 : count + 1; }
