// The comparison page: its charts and its table share one picked node.

const nodeColumns = [
  {...numberColumn("#", n => n.index, count), lowFirst: true},
  textColumn("node", n => n.name),
  textColumn("op", n => n.op),
  textColumn("kernel", n => n.kernel),
  textColumn("result", n => (n.ok ? "pass" : "FAIL")),
  ...errorKinds.map(({name, key}) => ({...numberColumn(`${name} dB`, n => n[key], decibels), lowFirst: true})),
  numberColumn("max abs", n => n.max_abs_error, brief),
  numberColumn("max ULP", n => n.max_ulp_error, brief),
  numberColumn("of bound", n => n.bound_share, brief),
  numberColumn("NaN", n => n.nan_count, count),
  numberColumn("Inf", n => n.inf_count, count),
];

function nodeFacts(n) {
  const error = (sqnr, most) => (sqnr == null || sqnr >= exact ? decibels(sqnr) : `${decibels(sqnr)} dB, max abs ${brief(most)}`);
  return [
    ["Failure", n.failure],
    ["Op", n.op],
    ["Kernels", n.kernels?.join(", ")],
    ["Fused", n.fused && `${n.fused.join(", ")}: they share one result`],
    ["Own", n.bit_exact ? "equal bits" : `${error(n.own_sqnr_db, n.max_abs_error)}, ${brief(n.bound_share)} × its bound`],
    ["Drift", error(n.drift_sqnr_db, n.drift_max_abs_error)],
    ["Quantization", error(n.quantization_sqnr_db, n.quantization_max_abs_error)],
    ["Not drawn", `${count(n.histogram.zeros)} zero, ${count(n.nan_count)} NaN, ${count(n.inf_count)} infinite`],
  ].filter(([, words]) => words).flatMap(([name, words]) => [html("dt", {}, name), html("dd", {}, words)]);
}

function comparePage(nodes, picked) {
  const table = sortableTable(byId("nodes"), nodeColumns, nodes);
  const charts = {};

  function pick(i) {
    table.lines[picked].classList.remove("picked");
    picked = clamp(i, 0, nodes.length - 1);
    table.lines[picked].classList.add("picked");
    for (const chart of Object.values(charts)) chart.pointAt(picked);
    byId("picked").textContent = nodes[picked].name;
    byId("facts").replaceChildren(...nodeFacts(nodes[picked]));
    histogram(byId("histogram"), nodes[picked]);
  }

  // This scrolls the table alone: scrollIntoView would move the page too.
  function reveal(i) {
    pick(i);
    table.frame.scrollTop = table.lines[picked].offsetTop - 100;
  }

  table.lines.forEach((line, i) => {
    line.classList.toggle("bad", !nodes[i].ok);
    line.addEventListener("click", () => pick(i));
  });
  const filter = () => table.show(n => mentions(n.name, n.op, n.kernel) && !(n.ok && byId("failing").checked));
  for (const id of ["filter", "failing"]) byId(id).addEventListener("input", filter);

  for (const id of ["errors", "ranges"]) {
    byId(id).addEventListener("click", event => reveal(charts[id].nodeAt(event)));
    byId(id).addEventListener("keydown", event => {
      const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
      if (step) reveal(picked + step);
    });
    explain(byId(id), event => {
      const n = nodes[charts[id].nodeAt(event)];
      return [n.name, n.kernel, `${errorKinds.map(({name, key}) => `${name} ${decibels(n[key])}`).join(", ")} (dB)`, n.failure];
    });
  }
  byId("legend").append(...errorKinds.map(kind => legendKey(kind.shape, kind.style, kind.name)), legendKey(triangle, "bad", "failed"));
  responsive(() => {
    charts.errors = errorChart(byId("errors"), nodes);
    charts.ranges = rangeChart(byId("ranges"), nodes);
    reveal(picked);
  });
}

if (data.nodes) comparePage(data.nodes.map((n, index) => ({...n, index})), data.picked);
