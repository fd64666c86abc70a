// Tables that sort, and the leaderboard's filters.

// Cells without a number come last in either direction.
function compareCells(first, second, isNumeric, direction) {
  if (!isNumeric) return direction * first.localeCompare(second, "en");
  const [a, b] = [first, second].map((text) => parseFloat(text.replace("~", "")));
  return Number.isNaN(a) - Number.isNaN(b) || direction * (a - b) || 0;
}

function cellOf(text, [heading, isNumeric, kind], row) {
  if (isNumeric) {
    const [value, margin] = text.split(" ±");
    return element("td", { class: "number" }, value, margin ? element("small", {}, ` ±${margin}`) : []);
  }
  const link = heading === "method" ? element("a", { href: `#method-${row.method}` }, text) : text;
  return element("td", { class: kind ?? "text", title: text }, link);
}

// `columns` are [heading, isNumeric]. `show(keeps)` draws the rows that pass, in the order last chosen.
function sortable(columns, rows) {
  let [sorted, filter] = [rows, () => true];
  const body = element("tbody");
  const show = (keeps = filter) => {
    filter = keeps;
    const lines = sorted.filter(keeps).map((row) => {
      const cells = row.cells.map((text, index) => cellOf(text, columns[index], row));
      return element("tr", { class: row.own ? "own" : null }, cells);
    });
    const nothing = element("tr", {}, element("td", { colspan: columns.length }, "No method matches."));
    body.replaceChildren(...(lines.length ? lines : [nothing]));
  };
  const headings = columns.map(([heading, isNumeric], index) => {
    const click = () => {
      const earlier = headings[index].getAttribute("aria-sort");
      const rises = earlier ? earlier === "descending" : !isNumeric || heading === "rank";
      for (const other of headings) other.removeAttribute("aria-sort");
      headings[index].setAttribute("aria-sort", rises ? "ascending" : "descending");
      sorted = [...rows].sort((a, b) => compareCells(a.cells[index], b.cells[index], isNumeric, rises ? 1 : -1));
      show();
    };
    return element("th", { scope: "col", class: isNumeric ? "number" : null }, element("button", { click }, heading));
  });
  show();
  const table = element("table", { class: "board" }, element("thead", {}, element("tr", {}, headings)), body);
  return { node: element("div", { class: "scrolls" }, table), show };
}

function board() {
  const view = element("div");
  let table;
  const distinct = (values) => [...new Set(values)].map((value) => [value, value]);
  const keeps = (row) => {
    const method = DATA.methods[row.method];
    const isFound = (name) => name.toLowerCase().includes(search.value.trim().toLowerCase());
    return !method || (isFound(method.name) && ["", method.family].includes(families.value));
  };
  const showTable = () => {
    const chosen = DATA.tables[tables.value];
    table = sortable(chosen.columns, chosen.rows);
    table.show(keeps);
    const notes = element("ul", { class: "faint" }, chosen.notes.map((note) => element("li", {}, note)));
    const heading = element("h2", {}, chosen.title);
    view.replaceChildren(heading, faint(`${chosen.subtitle}.`), table.node, faint(chosen.legend), notes);
  };
  const showTrack = () => {
    const offered = [...DATA.tables.entries()].filter(([, own]) => own.track === tracks.value);
    fill(tables, offered.map(([index, own]) => [index, own.title]));
    showTable();
  };
  const tracks = fill(element("select", { change: showTrack }), distinct(DATA.tables.map((own) => own.track)));
  const tables = element("select", { change: showTable });
  const families = element("select", { change: () => table.show() });
  fill(families, [["", "all"], ...distinct(DATA.methods.map((method) => method.family).sort())]);
  const search = element("input", { type: "search", input: () => table.show() });

  // It opens on the user's own results, if there are any.
  const first = DATA.tables.find((own) => own.isTask && own.rows.some((row) => row.own)) ?? DATA.tables[0];
  tracks.value = first.track;
  fill(tables, [[DATA.tables.indexOf(first), ""]]);
  showTrack();
  const controls = Object.entries({ Track: tracks, "Model and task": tables, Family: families, Method: search });
  return [element("div", { class: "controls" }, controls.map((own) => labelled(...own))), view];
}
