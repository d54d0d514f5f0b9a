// The two charts that have a column for each node.

const exact = 300; // the cap on SQNR, which stands for no error
const decibels = orDash(v => (v >= exact ? "exact" : v.toFixed(1)));
const errorKinds = [
  {name: "own", key: "own_sqnr_db", shape: circle, style: "c0"},
  {name: "drift", key: "drift_sqnr_db", shape: diamond, style: "c1"},
  {name: "quantization", key: "quantization_sqnr_db", shape: square, style: "c2"},
];

class DepthChart extends Chart {
  constructor(parent, title, height, nodes) {
    super(parent, title, height, {top: 14});
    this.nodes = nodes;
    this.x = linear(-0.5, nodes.length - 0.5, this.left, this.right);
    this.pitch = this.x(1) - this.x(0);
    this.xAxis(this.x, this.x.ticks(70, 1), count, "node, in the graph's order");
  }

  nodeAt(event) { return clamp(Math.round(this.x.invert(this.locate(event).x)), 0, this.nodes.length - 1); }

  // flag puts a mark above each node that passes the test, and returns where they are.
  flag(test, shape) {
    const places = this.nodes.filter(test).map(n => this.x(n.index));
    this.path(places.map(x => shape(x, 7, 5)), "bad");
    return places;
  }

  pointAt(i) {
    this.cursor?.remove();
    this.cursor = this.line(this.x(i), this.top, this.x(i), this.bottom, "cursor");
  }
}

function errorChart(parent, nodes) {
  const chart = new DepthChart(parent, "SQNR by depth", 290, nodes);
  const figures = nodes.flatMap(n => errorKinds.map(kind => n[kind.key])).filter(v => v != null && v < exact);
  // Exact results have a band of their own, as 300 dB would squash the rest.
  const band = 28;
  const y = linear(Math.min(least(figures) - 3, 0), greatest(figures, 40) + 5, chart.bottom, chart.top + band + 8);
  chart.path([box(chart.left, chart.top, chart.right - chart.left, band)], "band");
  chart.text(chart.left - 6, chart.top + band / 2, "end", "exact");
  chart.yAxis(y, y.ticks(26), String, "SQNR (dB)");
  for (const x of chart.flag(n => !n.ok, triangle)) chart.line(x, chart.top, x, chart.bottom, "rule bad");
  const radius = clamp(chart.pitch, 1.4, 4);
  errorKinds.forEach(({key, shape, style}, k) => {
    // Own error often equals drift, which would hide a mark of the same size.
    const size = n => (k > 0 ? radius : n.ok ? Math.max(radius, 2 * radius - 2) : 6);
    const mark = n => shape(chart.x(n.index), n[key] >= exact ? chart.top + 5 + 9 * k : y(n[key]), size(n));
    chart.path(nodes.filter(n => n[key] != null).map(mark), style);
  });
  return chart;
}

function rangeChart(parent, nodes) {
  const chart = new DepthChart(parent, "Magnitudes by depth", 180, nodes);
  const bins = nodes.flatMap(n => binades(n).map(bin => ({...bin, index: n.index})));
  // A few values near zero would stretch the axis, so it starts where some node has many.
  const low = bins.length ? least(bins.filter(bin => bin.share >= 0.003).map(bin => bin.exponent)) : 0;
  const y = linear(low, greatest(bins.map(bin => bin.exponent), low) + 1, chart.bottom, chart.top + 8);
  chart.yAxis(y, y.ticks(20, 1), powerOfTwo, "magnitude");
  const shades = [0.15, 0.3, 0.5, 0.75, 1];
  const shadeOf = bin => [0.01, 0.05, 0.12, 0.22].filter(step => bin.share >= step).length;
  const cell = bin => box(chart.x(bin.index - 0.5), y(bin.exponent + 1), chart.pitch, y(0) - y(1));
  shades.forEach((opacity, shade) =>
    chart.path(bins.filter(bin => bin.exponent >= low && shadeOf(bin) === shade).map(cell), "c0", {opacity}));
  if (chart.flag(n => n.nan_count + n.inf_count > 0, diamond).length) chart.text(chart.left - 6, 7, "end", "NaN, Inf");
  return chart;
}
