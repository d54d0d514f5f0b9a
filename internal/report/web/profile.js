// The profile page: a kernel has one colour throughout.

const rowsBy = kind => data[kind] ?? [];
const phases = (data.phases ?? []).map(phase => phase.name);

// kernelColours maps kernels to styles, slowest first. Only seven colours are safe, so the rest are grey.
function kernelColours() {
  const seconds = new Map(data.timeline.calls.map(call => [call.kernel, 0]));
  for (const row of rowsBy("kernels")) seconds.set(row.name, (seconds.get(row.name) ?? 0) + row.seconds);
  return new Map([...seconds].sort((a, b) => b[1] - a[1]).map(([name], i) => [name, i < 7 ? `c${i}` : "muted"]));
}

function drawRoofline(colours) {
  const all = rowsBy(byId("place").value), rows = all.filter(placeable);
  const shapeOf = phase => [circle, diamond, square, triangle][Math.max(phases.indexOf(phase), 0) % 4];
  roofline(byId("roofline"), rows, data.ceilings, row => [shapeOf(row.phase), colours.get(row.kernel) ?? "muted"]);
  byId("unplaced").textContent = rows.length < all.length
    ? `Rows with no arithmetic cannot be placed: ${all.length - rows.length} of ${all.length}.` : "";
  const placed = [...colours].filter(([name]) => rows.some(row => row.kernel === name));
  byId("legend").replaceChildren(
    ...phases.map(phase => legendKey(shapeOf(phase), "rule", phase)),
    ...placed.map(([name, style]) => legendKey(square, style, name)));
}

const phaseColumn = textColumn("phase", row => row.phase);
const workColumns = [
  numberColumn("calls", row => row.calls, count),
  numberColumn("time", row => row.seconds, duration),
  numberColumn("share", row => row.share, percent),
  numberColumn("MB", row => row.bytes, mega),
  numberColumn("MFLOP", row => row.flops, mega),
  numberColumn("GB/s", row => row.bytes_per_s, giga),
  numberColumn("GFLOP/s", row => row.flops_per_s, giga),
  textColumn("bound", row => row.bound),
  numberColumn("of ceiling", row => row.ceiling_share, percent),
];

// Each vendor has its own statistics, so they make their own columns.
function statisticsTable() {
  const rows = rowsBy("kernels").filter(row => row.statistics).map(row => ({...row, figures: new Map(Object.entries(row.statistics))}));
  const names = [...new Set(rows.flatMap(row => [...row.figures.keys()]))].sort();
  const columns = names.map(name => numberColumn(name, row => row.figures.get(name), count));
  byId("driver").hidden = !rows.length;
  return sortableTable(byId("statistics"), [textColumn("kernel", row => row.name), phaseColumn, ...columns], rows);
}

function profilePage() {
  const table = (kind, title, ...more) =>
    sortableTable(byId(kind), [textColumn(title, row => row.name), ...more, phaseColumn, ...workColumns], rowsBy(kind));
  const kernel = textColumn("kernel", row => row.kernel);
  const tables = [table("kernels", "kernel"), statisticsTable(), table("roles", "role", kernel), table("layers", "layer", kernel)];
  const filter = () => {
    const phase = phases[byId("phase").selectedIndex - 1];
    for (const t of tables) t.show(row => mentions(row.name, row.kernel) && row.phase === (phase ?? row.phase));
  };
  for (const id of ["filter", "phase"]) byId(id).addEventListener("input", filter);

  const colours = kernelColours();
  if (data.timeline.runs.length) new Timeline(data.timeline, colours);
  byId("place").addEventListener("input", () => drawRoofline(colours));
  responsive(() => drawRoofline(colours));
}

profilePage();
