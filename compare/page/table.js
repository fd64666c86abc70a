// Tables that sort, and keep their headings and names in view.
// A column is {heading, numeric, prose, minor}, and a phone leaves out the minor ones.
// A row is {cells, own, href, before}, and its href is on its name.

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
  return element("td", { class: column.minor ? "number minor" : "number" }, value, margin ? element("small", {}, ` ±${margin}`) : []);
}

// A value, its margin and its marks get a column each, so that a spreadsheet reads the numbers as numbers.
function tableCsv(columns, rows) {
  const partsOf = (text) => {
    const [value, margin = ""] = text.replace(/^n\/a$/, "").split(" ±");
    const marks = /[~*↑↓()]/g;
    return [value.replace(marks, ""), margin, value.match(marks)?.join("") ?? ""];
  };
  const spread = columns.flatMap(({ heading, numeric }, index) => {
    const texts = rows.map((row) => row.cells[index]);
    if (!numeric) return [[heading, ...texts]];
    const parts = texts.map(partsOf);
    const all = [heading, `${heading} ±`, `${heading} mark`].map((name, part) => [name, ...parts.map((own) => own[part])]);
    return all.filter((cells, part) => !part || cells.slice(1).some(Boolean));
  });
  return asCsv(spread[0].map((_, line) => spread.map((cells) => cells[line])));
}

// Its order is in the address under `name`, as a heading, with a minus before it if it falls.
function table(title, name, columns, rows, ...above) {
  const order = address().view.get(name) ?? "";
  const falls = order.startsWith("-");
  const by = columns.findIndex((column) => column.heading === order.slice(falls));
  const compare = (a, b) => compareCells(a.cells[by], b.cells[by], columns[by].numeric, falls ? -1 : 1);
  const sorted = by < 0 ? rows : [...rows].sort(compare);
  const named = Math.max(0, columns.findIndex((column) => !column.numeric));
  const headings = columns.map(({ heading, numeric, minor }, index) => {
    const willFall = index === by ? !falls : numeric && !["rank", "GFLOP"].includes(heading);
    const click = () => change({ [name]: (willFall ? "-" : "") + heading });
    const attributes = {
      scope: "col",
      class: index === named ? "name" : minor ? "number minor" : numeric ? "number" : null,
      "aria-sort": index === by ? (falls ? "descending" : "ascending") : null,
    };
    const meaning = Object.hasOwn(DATA.meanings ?? {}, heading) && DATA.meanings[heading];
    const button = element("button", { id: `${name}-${index}`, click }, heading);
    return element("th", attributes, button, meaning ? element("small", {}, meaning) : []);
  });
  const lines = sorted.map((row) => {
    const cells = row.cells.map((text, index) => cellOf(text, columns[index], row, index === named));
    const click = (event) => row.href && !event.target.closest("a, input") && follow(row.href);
    return element("tr", { class: [row.own && "own", row.href && "opens"].filter(Boolean).join(" "), click }, cells);
  });
  const nothing = element("tr", {}, element("td", { colspan: columns.length }, "Nothing matches."));
  const body = element("tbody", {}, lines.length ? lines : nothing);
  const node = element("table", { class: "board" }, element("thead", {}, element("tr", {}, headings)), body);
  return titled(title, ["csv", () => tableCsv(columns, sorted)], above, element("div", { class: "scrolls" }, node));
}
