// Sortable tables.

const textColumn = (title, value) => ({title, value, format: v => v || "–", text: true});
const numberColumn = (title, value, format) => ({title, value, format});

// mentions returns whether any of the names has what was typed in the filter.
const mentions = (...names) => names.some(name => name.toLowerCase().includes(byId("filter").value.trim().toLowerCase()));

// sortableTable fills its parent. It returns each row's element, and a function that shows only the rows that pass a test.
function sortableTable(parent, columns, rows) {
  const cell = (column, row) => {
    const words = column.format(column.value(row));
    return html("td", column.text ? {class: "text", title: words} : {}, words);
  };
  const lines = rows.map(row => html("tr", {}, ...columns.map(column => cell(column, row))));
  const body = html("tbody", {}, ...lines);
  const heads = columns.map(column => html("th", column.text ? {class: "text"} : {}, html("button", {}, column.title)));
  const frame = html("div", {class: "scroll"}, html("table", {}, html("thead", {}, html("tr", {}, ...heads)), body));
  const tally = html("p", {class: "muted"});
  parent.replaceChildren(frame, tally);

  const naturally = new Intl.Collator("en", {numeric: true}).compare; // layers.2 before layers.10
  columns.forEach((column, c) => heads[c].addEventListener("click", () => {
    const was = heads[c].getAttribute("aria-sort");
    const ascending = was ? was === "descending" : column.text || column.lowFirst;
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[c].setAttribute("aria-sort", ascending ? "ascending" : "descending");
    // Missing figures go last either way.
    const missing = v => v == null || v === "";
    const compare = (a, b) => (missing(a) || missing(b) ? missing(a) - missing(b)
      : (ascending ? 1 : -1) * (column.text ? naturally(a, b) : a - b));
    const values = rows.map(column.value);
    body.replaceChildren(...[...rows.keys()].sort((a, b) => compare(values[a], values[b])).map(i => lines[i]));
    frame.scrollTop = 0;
  }));

  function show(test) {
    rows.forEach((row, i) => { lines[i].hidden = !test(row); });
    tally.textContent = `${count(lines.filter(line => !line.hidden).length)} of ${count(rows.length)} rows. Click a heading to sort.`;
  }
  show(() => true);
  return {lines, frame, show};
}
