// The leaderboard: one table, its filters, and the way from a row to its claim.

const METHODS = new Map(DATA.methods?.map((method) => [method.key, method]));
const EMPTY = ["", "n/a"];

// A row of means opens on the featured task, or else on the first that has its claim.
function claimLink(shown, keys) {
  const has = (study) => keys.every((key) => study.claims.some((claim) => claim.key === key));
  const studies = DATA.studies.filter((study) => shown.studies.includes(study.key) && has(study));
  const study = studies.find((own) => own.key === DATA.featured) ?? studies[0];
  return study && link("explorer", { task: study.key, claim: keys[0], versus: keys[1] });
}

function passesFilters(item) {
  const { view } = address();
  const method = METHODS.get(item.method);
  const isFound = () => method.name.toLowerCase().includes((view.get("search") ?? "").trim().toLowerCase());
  return !method || (isFound() && ["", method.family].includes(view.get("family") ?? ""));
}

// At first a table has the rows with the score that ranks it, and the columns that say which is best.
function boardTable(shown) {
  const { view } = address();
  const filled = (row, index) => !EMPTY.includes(row.cells[index]);
  const headings = shown.columns.map((column) => column.heading);
  const leads = ["score", "mean", "log odds", "circuit F", "area alone", "site F"].map((heading) => headings.indexOf(heading));
  const lead = leads.find((index) => index >= 0 && shown.rows.some((row) => filled(row, index)));
  const found = shown.rows.filter(passesFilters);
  const ranked = found.filter((row) => lead === undefined || filled(row, lead) || row.own);
  const rows = view.has("rows") || !ranked.length ? found : ranked;

  const hasMore = headings.includes("passes");
  const isShown = (column, index) =>
    passesFilters(column) &&
    (view.has("columns") || !hasMore || Object.hasOwn(DATA.meanings, column.heading)) &&
    (!column.numeric || view.has("columns") || !rows.length || rows.some((row) => filled(row, index)));
  const kept = shown.columns.map(isShown);
  const picked = view.getAll("pick");
  const lines = rows.map((row) => {
    const cells = row.cells.filter((_, index) => kept[index]);
    const href = row.key && claimLink(shown, [row.key]);
    if (!href) return { cells, own: row.own, href: row.key && link("method", { name: row.method }) };
    const others = picked.filter((key) => key !== row.key);
    const before = element("input", {
      type: "checkbox",
      id: `pick-${shown.rows.indexOf(row)}`,
      "aria-label": `Compare ${row.key}`,
      checked: picked.includes(row.key) ? "" : null,
      change: (event) => change({ pick: event.target.checked ? [...others.slice(-1), row.key] : others }),
    });
    return { cells, own: row.own, href, before };
  });
  const both = picked.length === 2 && claimLink(shown, picked);
  const hint = picked.length === 2 ? "Those two share no task." : "Choose a row to see its claim, or tick two to compare.";
  const left = found.length - ranked.length;
  const options = [
    left && ranked.length ? toggle(`${left} more rows, with no ${headings[lead]}`, "rows") : [],
    hasMore ? toggle("All columns", "columns") : [],
    both ? element("a", { href: both }, "Compare the two") : shown.studies.length ? faint(hint) : [],
  ];
  const columns = shown.columns.filter((_, index) => kept[index]);
  const answer = shown.answer ? element("p", { class: "answer" }, shown.answer) : [];
  return table(shown.title, "sort", columns, lines, answer, element("div", { class: "options" }, options));
}

function board() {
  const { view } = address();
  const notices = [];
  // It opens on a comparison or the benchmark, unless the user's only results are in another table.
  const score = (own) => own.columns.findIndex((column) => column.heading === "score");
  const hasOwn = (own) => own.rows.some((row) => row.own && (own.isTask || !EMPTY.includes(row.cells[score(own)] ?? "")));
  const usual = DATA.tables[0].key.startsWith("comparison") ? DATA.tables[0] : DATA.tables.find(hasOwn);
  const shown = chosen(DATA.tables, "table", notices, usual ?? DATA.tables[0]);
  const distinct = (values) => [...new Set(values)].map((value) => [value, value]);
  const opened = (key) => ({ table: key, sort: "", pick: "" });
  const offered = DATA.tables.filter((own) => own.track === shown.track);
  const families = [["", "all"], ...distinct(DATA.methods.map((method) => method.family).sort())];
  const input = (event) => {
    change({ search: event.target.value });
    const fresh = document.getElementById(event.target.id);
    fresh.setSelectionRange(event.target.selectionStart, event.target.selectionEnd);
  };
  const typed = (event) => event.isComposing || input(event);
  const search = { type: "search", value: view.get("search") ?? "", input: typed, compositionend: input };
  const controls = [
    chooser("Track", distinct(DATA.tables.map((own) => own.track)), shown.track, (track) =>
      opened(DATA.tables.find((own) => own.track === track).key),
    ),
    chooser("Model and task", offered.map((own) => [own.key, own.title]), shown.key, opened),
    chooser("Family", families, view.get("family") ?? "", (family) => ({ family })),
    labelled("Method", element("input", search)),
  ];
  const notes = element("ul", { class: "faint" }, shown.notes.map((note) => element("li", {}, note)));
  const below = [faint(`${shown.subtitle}.`), faint(shown.legend), notes];
  return [notices, element("div", { class: "controls" }, controls), boardTable(shown), below];
}
