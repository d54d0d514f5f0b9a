// The timeline: a strip of all runs, and lanes for the part of it in view. Times are in seconds.

// unpack undoes the packing in timeline.go.
function unpack({calls, runs}) {
  return runs.map((run, index) => {
    const steps = [];
    for (let i = 0, at = run.start; i < (run.steps?.length ?? 0); i += 3) {
      const start = at + run.steps[i + 1];
      at = start + run.steps[i + 2];
      steps.push({call: calls[run.steps[i]], start: start / 1e9, end: at / 1e9});
    }
    return {index, phase: run.phase, start: run.start / 1e9, end: run.end / 1e9, steps, detailed: run.steps != null};
  });
}

// bars returns a lane's path. Thin spans are summed for each pixel, so that a lane looks as busy as it was.
function bars(spans, x, chart, bottom, height) {
  const parts = [], busy = new Float32Array(Math.ceil(chart.right) + 1);
  for (const span of spans) {
    const from = Math.max(x(span.start), chart.left), to = Math.min(x(span.end), chart.right);
    if (to - from >= 6) parts.push(box(from, bottom - height, to - from - 1, height));
    else if (to >= from) for (let p = Math.floor(from); p <= to; p++) busy[p] += Math.min(to, p + 1) - Math.max(from, p) + 1e-6;
  }
  busy.forEach((share, p) => {
    const tall = clamp(share * height, 4, height);
    if (share > 0) parts.push(box(p, bottom - (height + tall) / 2, 1, tall));
  });
  return parts;
}

function nearest(spans, time) {
  const distance = span => Math.max(span.start - time, time - span.end, 0);
  return spans.reduce((best, span) => (distance(span) < distance(best) ? span : best), spans[0]);
}

function describeSpan({call, phase, index, detailed, start, end}) {
  const took = end - start;
  if (!call) return [`run ${index + 1}, ${phase}`, `${duration(took)} on the host`, !detailed && "its steps were left out"];
  return [call.name, call.kernel, `${duration(took)}, ${mega(call.bytes)} MB, ${mega(call.flops)} MFLOP`,
    took > 0 && `${giga(call.bytes / took)} GB/s, ${giga(call.flops / took)} GFLOP/s`];
}

class Timeline {
  static laneHeight = 17;

  // colours maps each kernel to its style.
  constructor(packed, colours) {
    this.runs = unpack(packed);
    this.detailed = this.runs.filter(run => run.detailed);
    const steps = this.runs.flatMap(run => run.steps);
    this.lanes = [
      {name: "host: runs", style: "muted", spans: this.runs},
      {name: "device: all steps", style: "muted", spans: steps},
      ...[...colours].map(([name, style]) => ({name, style, spans: steps.filter(step => step.call.kernel === name)})),
    ];
    this.end = greatest([...this.runs, ...steps].map(span => span.end), 1e-6);
    this.listen();
    const lastPhase = this.detailed.filter(run => run.phase === this.runs.at(-1).phase);
    this.showRun(lastPhase[lastPhase.length >> 1]); // a typical one: the first may be cold
    responsive(() => this.draw());
  }

  showRun(run) { if (run) this.show(run.start, run.end); }

  show(from, to) {
    const span = clamp(to - from, 1e-7, this.end);
    this.from = clamp(from, 0, this.end - span);
    this.to = this.from + span;
    this.draw();
  }

  listen() {
    const middle = () => (this.from + this.to) / 2;
    const step = by => () => this.showRun(this.detailed[this.detailed.indexOf(nearest(this.detailed, middle())) + by]);
    const move = (from, to) => () => this.show(this.from + from * (this.to - this.from), this.from + to * (this.to - this.from));
    const buttons = {
      previous: step(-1), next: step(1), all: () => this.show(0, this.end),
      in: move(1 / 3, 2 / 3), out: move(-1, 2), earlier: move(-0.5, 0.5), later: move(0.5, 1.5),
    };
    for (const [id, act] of Object.entries(buttons)) byId(id).addEventListener("click", act);

    const timeAt = event => this.whole.invert(this.strip.locate(event).x);
    byId("overview").addEventListener("click", event => this.showRun(nearest(this.detailed, timeAt(event))));
    explain(byId("overview"), event => describeSpan(nearest(this.detailed, timeAt(event))));
    explain(byId("lanes"), event => {
      const {x, y} = this.chart.locate(event);
      const lane = this.lanes[Math.floor((y - this.chart.top) / Timeline.laneHeight)];
      if (lane && x < this.chart.left) return [lane.name];
      const span = lane && nearest(lane.spans, this.x.invert(x));
      return span && x > this.x(span.start) - 4 && x < this.x(span.end) + 4 && describeSpan(span);
    });
    this.zoomOnDrag(byId("lanes"));
  }

  zoomOnDrag(element) {
    let anchor, shade;
    const pixel = event => clamp(this.chart.locate(event).x, this.chart.left, this.chart.right);
    const range = event => [anchor, pixel(event)].sort((a, b) => a - b);
    element.addEventListener("pointerdown", event => {
      if (event.button !== 0) return;
      [anchor, shade] = [pixel(event), this.chart.path([], "window")];
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", event => {
      const [from, to] = range(event);
      shade?.setAttribute("d", box(from, this.chart.top, to - from, this.chart.bottom - this.chart.top));
    });
    element.addEventListener("pointerup", event => {
      const [from, to] = range(event);
      if (shade && to - from > 4) this.show(this.x.invert(from), this.x.invert(to));
    });
    element.addEventListener("lostpointercapture", () => {
      shade?.remove();
      shade = null;
    });
  }

  draw() {
    const left = Math.floor(Math.min(200, byId("lanes").clientWidth / 3));
    this.drawStrip(left);
    this.drawLanes(left);
  }

  drawStrip(left) {
    const chart = this.strip = new Chart(byId("overview"), "All runs", 40, {left, top: 16, bottom: 8});
    const x = this.whole = linear(0, this.end, chart.left, chart.right), height = chart.bottom - chart.top;
    chart.text(left - 8, chart.top + height / 2, "end", `all ${duration(this.end)}`);
    chart.path(bars(this.runs, x, chart, chart.bottom, height), "muted", {opacity: 0.4});
    let free = 0;
    for (const run of this.runs.filter((r, i) => r.phase !== this.runs[i - 1]?.phase)) {
      const at = Math.max(x(run.start), free);
      free = at + chart.text(at, 7, "start", run.phase).getComputedTextLength() + 8;
    }
    chart.path([box(x(this.from), chart.top - 2, Math.max(x(this.to) - x(this.from), 1), height + 4)], "window");
  }

  drawLanes(left) {
    const height = Timeline.laneHeight;
    const chart = this.chart = new Chart(byId("lanes"), "Timeline", this.lanes.length * height + 38, {left, top: 0});
    const x = this.x = linear(this.from, this.to, chart.left, chart.right);
    const inView = this.runs.filter(run => run.end > this.from && run.start < this.to);
    const [first, last] = [inView[0] ?? nearest(this.runs, this.from), inView.at(-1)];
    const which = inView.length > 1 ? `runs ${first.index + 1} to ${last.index + 1}` : `run ${first.index + 1} (${first.phase})`;
    byId("showing").textContent = `${which} of ${this.runs.length}: ${duration(this.to - this.from)} in view`;

    // Counting from the first run in view keeps the labels short at any zoom.
    const [unit, name] = timeUnit(this.to - first.start);
    const axis = linear((this.from - first.start) / unit, (this.to - first.start) / unit, chart.left, chart.right);
    chart.xAxis(axis, axis.ticks(70), String, `time from the start of run ${first.index + 1} (${name})`);
    const room = Math.floor(left / 7);
    this.lanes.forEach((lane, i) => {
      const bottom = (i + 1) * height;
      chart.line(chart.left, bottom, chart.right, bottom, "grid");
      chart.text(left - 8, bottom - height / 2, "end", lane.name.length > room ? `…${lane.name.slice(2 - room)}` : lane.name);
      chart.path(bars(lane.spans, x, chart, bottom, height - 3), lane.style);
    });
  }
}
