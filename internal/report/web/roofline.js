// The roofline. Both scales map powers of ten.

const placeable = row => row.flops > 0 && row.bytes > 0 && row.flops_per_s > 0;

// roofline places rows under the ceilings, which may be null. mark(row) returns a shape and a style.
function roofline(parent, rows, ceilings, mark) {
  const chart = new Chart(parent, "Roofline", 340);
  const points = rows.map(row => ({row, x: Math.log10(row.flops / row.bytes), y: Math.log10(row.flops_per_s / 1e9)}));
  const bandwidth = Math.log10(ceilings?.bytes_per_s / 1e9);
  const peaks = Object.entries(ceilings?.flops_per_s ?? {})
    .map(([kind, rate]) => ({kind, rate, y: Math.log10(rate / 1e9)}))
    .filter(peak => Number.isFinite(peak.y - bandwidth)).sort((a, b) => b.y - a.y);
  const extent = (values, margin) => (values.length ? [least(values) - margin, greatest(values) + margin] : [-1, 1]);
  const [left, last] = extent([...points.map(p => p.x), ...peaks.flatMap(peak => [peak.y - bandwidth - 0.7, peak.y - bandwidth + 0.5])], 0.3);
  const right = last + 0.12 * (last - left); // room for the peaks' labels
  const [low, high] = extent([...points.map(p => p.y), ...peaks.flatMap(peak => [peak.y - 1, peak.y])], 0.35);
  const x = linear(left, right, chart.left, chart.right), y = linear(low, high, chart.bottom, chart.top);
  chart.xAxis(x, logTicks(x, left, right), v => brief(10 ** v), "arithmetic intensity (FLOP/byte)");
  chart.yAxis(y, logTicks(y, low, high), v => brief(10 ** v), "rate (GFLOP/s)");

  if (peaks.length) {
    const [from, to] = [Math.max(left, low - bandwidth), peaks[0].y - bandwidth];
    const onSlope = v => [x(v), y(v + bandwidth)];
    chart.line(...onSlope(from), ...onSlope(to), "rule");
    const angle = Math.atan2(y(1) - y(0), x(1) - x(0)) * 180 / Math.PI;
    chart.text(0, -10, "middle", `memory ${giga(ceilings.bytes_per_s)} GB/s`,
      {class: "label", transform: `translate(${onSlope(0.25 * from + 0.75 * to)}) rotate(${angle})`});
    for (const peak of peaks) chart.line(x(peak.y - bandwidth), y(peak.y), chart.right, y(peak.y), "rule");
  }
  // The large go first, so that they hide nothing.
  for (const {row, ...at} of points.sort((a, b) => b.row.share - a.row.share)) {
    const [shape, style] = mark(row);
    explain(chart.path([shape(x(at.x), y(at.y), 4 + 8 * Math.sqrt(row.share))], `point ${style}`), () => describeRow(row));
  }
  let free = 0; // peaks may be nearly equal
  for (const peak of peaks) {
    const at = Math.max(y(peak.y) - 9, free);
    chart.text(chart.right, at, "end", `${peak.kind} ${giga(peak.rate)} GFLOP/s`, {class: "label"});
    free = at + 17;
  }
}

// logTicks returns the powers of ten from low to high, with their doubles and halves if there is room.
function logTicks(scale, low, high) {
  if (high - low > 2) return scale.ticks(30, 1);
  return [0, 1, 2].flatMap(i => [1, 2, 5].map(m => Math.floor(low) + i + Math.log10(m))).filter(v => v >= low && v <= high);
}

const describeRow = row => [
  row.name, row.kernel !== row.name && row.kernel,
  `${row.phase}: ${duration(row.seconds)}, ${percent(row.share)} of its kernels' time`,
  `${brief(row.flops / row.bytes)} FLOP/byte, ${giga(row.flops_per_s)} GFLOP/s, ${giga(row.bytes_per_s)} GB/s`,
  row.bound && `${percent(row.ceiling_share)} of the ${row.bound === "compute" ? row.arithmetic : row.bound} ceiling`,
];
