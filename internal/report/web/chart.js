// Scales, axes and marks.

const clamp = (v, low, high) => Math.min(Math.max(v, low), high);
const least = (values, start = Infinity) => values.reduce((a, b) => Math.min(a, b), start);
const greatest = (values, start = -Infinity) => values.reduce((a, b) => Math.max(a, b), start);

// linear maps low..high to the pixels from..to. Its ticks are round numbers, some pixels apart and no finer than finest.
function linear(low, high, from, to) {
  const scale = v => from + (v - low) / (high - low) * (to - from);
  scale.invert = pixel => low + (pixel - from) / (to - from) * (high - low);
  scale.ticks = (pixels, finest = 0) => {
    const rough = Math.max((high - low) * pixels / Math.abs(to - from), finest);
    const step = [1, 2, 5, 10].map(m => m * 10 ** Math.floor(Math.log10(rough))).find(s => s >= rough) ?? rough;
    const first = Math.ceil(low / step);
    return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => Number(((first + i) * step).toPrecision(12)));
  };
  return scale;
}

// Chart replaces what is in its parent. Its left, right, top and bottom are the edges of the plot, in pixels.
class Chart {
  constructor(parent, title, height, {left = 62, right = 16, top = 8, bottom = 38} = {}) {
    const width = Math.max(parent.clientWidth, left + right + 40);
    this.root = svg("svg", {width, height, role: "img", "aria-label": title});
    Object.assign(this, {left, right: width - right, top, bottom: height - bottom});
    parent.replaceChildren(this.root);
  }

  add(tag, attributes, ...children) { return this.root.appendChild(svg(tag, attributes, ...children)); }
  line(x1, y1, x2, y2, style) { return this.add("line", {x1, y1, x2, y2, class: style}); }
  path(parts, style, more = {}) { return this.add("path", {d: parts.join(""), class: style, ...more}); }
  text(x, y, anchor, words, more = {}) { return this.add("text", {x, y, dy: ".35em", "text-anchor": anchor, ...more}, words); }

  xAxis(x, ticks, format, title) {
    for (const v of ticks) {
      this.line(x(v), this.top, x(v), this.bottom + 3, "grid");
      this.text(x(v), this.bottom + 12, "middle", format(v));
    }
    this.text((this.left + this.right) / 2, this.bottom + 29, "middle", title);
  }

  yAxis(y, ticks, format, title) {
    for (const v of ticks) {
      this.line(this.left - 3, y(v), this.right, y(v), "grid");
      this.text(this.left - 6, y(v), "end", format(v));
    }
    this.text(0, 0, "middle", title, {transform: `translate(8 ${(this.top + this.bottom) / 2}) rotate(-90)`});
  }

  // locate returns where an event was, in the chart's pixels.
  locate(event) {
    const {left, top} = this.root.getBoundingClientRect();
    return {x: event.clientX - left, y: event.clientY - top};
  }
}

// These return parts of a path: one element for thousands of marks keeps a chart quick.
const box = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;
const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 1 ${2 * r} 0a${r} ${r} 0 1 1 ${-2 * r} 0z`;
const square = (x, y, r) => box(x - 0.9 * r, y - 0.9 * r, 1.8 * r, 1.8 * r);
const diamond = (x, y, r) => `M${x} ${y - 1.3 * r}L${x + 1.3 * r} ${y}L${x} ${y + 1.3 * r}L${x - 1.3 * r} ${y}z`;
const triangle = (x, y, r) => `M${x - 1.2 * r} ${y - r}h${2.4 * r}L${x} ${y + r}z`;

const legendKey = (shape, style, words) =>
  html("span", {}, svg("svg", {width: 14, height: 14}, svg("path", {d: shape(7, 7, 5), class: style})), words);
