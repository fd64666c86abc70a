// Tables that sort, and keep their headings and names in view.
// A column is {heading, numeric, prose}. A row is {cells, own, href, before}, and its href is on its name.

// Cells without a number come last in either direction.
function compareCells(first, second, isNumeric, direction) {
  if (!isNumeric) return direction * first.localeCompare(second, "en");
  const [a, b] = [first, second].map((text) => parseFloat(text.replace("~", "")));
  return Number.isNaN(a) - Number.isNaN(b) || direction * (a - b) || 0;
}

function cellOf(text, column, row, isName) {
  if (isName) {
    const name = row.href ? element("a", { href: row.href }, text) : text;
    return element("td", { class: "name", title: text }, row.before ?? [], name);
  }
  if (!column.numeric) return element("td", { class: column.prose ? "prose" : null }, text);
  const [value, margin] = text.split(" ±");
  return element("td", { class: "number" }, value, margin ? element("small", {}, ` ±${margin}`) : []);
}

// A value and its margin get a column each, so that a spreadsheet reads them as numbers.
function tableCsv(columns, rows) {
  const splits = columns.map((own, index) => own.numeric && rows.some((row) => row.cells[index].includes(" ±")));
  const split = (text, index) => (splits[index] ? [...text.split(" ±"), ""].slice(0, 2) : [text]);
  const headings = columns.flatMap(({ heading }, index) => (splits[index] ? [heading, `${heading} ±`] : [heading]));
  return asCsv([headings, ...rows.map((row) => row.cells.flatMap(split))]);
}

// Its order is in the address under `name`, as a heading, with a minus before it if it falls.
function table(title, name, columns, rows, ...above) {
  const order = address().view.get(name) ?? "";
  const falls = order.startsWith("-");
  const by = columns.findIndex((column) => column.heading === order.slice(falls));
  const compare = (a, b) => compareCells(a.cells[by], b.cells[by], columns[by].numeric, falls ? -1 : 1);
  const sorted = by < 0 ? rows : [...rows].sort(compare);
  const named = Math.max(0, columns.findIndex((column) => !column.numeric));
  const headings = columns.map(({ heading, numeric }, index) => {
    const willFall = index === by ? !falls : numeric && !["rank", "GFLOP"].includes(heading);
    const click = () => change({ [name]: (willFall ? "-" : "") + heading });
    const attributes = {
      scope: "col",
      class: index === named ? "name" : numeric ? "number" : null,
      "aria-sort": index === by ? (falls ? "descending" : "ascending") : null,
    };
    const meaning = Object.hasOwn(DATA.meanings ?? {}, heading) && DATA.meanings[heading];
    const button = element("button", { id: `${name}-${index}`, click }, heading);
    return element("th", attributes, button, meaning ? element("small", {}, meaning) : []);
  });
  const lines = sorted.map((row) => {
    const cells = row.cells.map((text, index) => cellOf(text, columns[index], row, index === named));
    const click = (event) => row.href && !event.target.closest("a, input") && location.assign(row.href);
    return element("tr", { class: [row.own && "own", row.href && "opens"].filter(Boolean).join(" "), click }, cells);
  });
  const nothing = element("tr", {}, element("td", { colspan: columns.length }, "Nothing matches."));
  const body = element("tbody", {}, lines.length ? lines : nothing);
  const node = element("table", { class: "board" }, element("thead", {}, element("tr", {}, headings)), body);
  return titled(title, ["csv", () => tableCsv(columns, sorted)], above, element("div", { class: "scrolls" }, node));
}
