// One node's values.

// binades returns the powers of two that hold some of a node's values, with their shares of the finite ones other than 0.
function binades(node) {
  const counts = node.histogram.counts ?? [];
  const total = counts.reduce((a, b) => a + b, 0);
  return counts.map((n, i) => ({exponent: node.histogram.least_exponent + i, n, share: n / total})).filter(bin => bin.n > 0);
}

function histogram(parent, node) {
  const chart = new Chart(parent, "Histogram of magnitudes", 190);
  const bins = binades(node);
  if (!bins.length) {
    chart.text((chart.left + chart.right) / 2, chart.bottom / 2, "middle", "No finite values other than zero.");
    return;
  }
  const x = linear(bins[0].exponent - 1, bins.at(-1).exponent + 2, chart.left, chart.right);
  const y = linear(0, 1.05 * greatest(bins.map(bin => bin.n)), chart.bottom, chart.top);
  const compact = new Intl.NumberFormat("en", {notation: "compact"}).format;
  chart.xAxis(x, x.ticks(40, 1), powerOfTwo, "magnitude");
  chart.yAxis(y, y.ticks(24, 1), compact, "values (count)");
  chart.path(bins.map(bin => {
    const height = Math.max(chart.bottom - y(bin.n), 2); // a lone outlier matters
    return box(x(bin.exponent + 0.05), chart.bottom - height, 0.9 * (x(1) - x(0)), height);
  }), "c0");
  explain(chart.root, event => {
    const exponent = Math.floor(x.invert(chart.locate(event).x));
    const bin = bins.find(b => b.exponent === exponent);
    return bin && [`${brief(2 ** exponent)} up to ${brief(2 ** (exponent + 1))}`, `${count(bin.n)} values, ${percent(bin.share)}`];
  });
}
