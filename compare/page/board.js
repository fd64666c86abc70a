// The leaderboard: one table, its filters, and the way from a row to its claim.

const METHODS = new Map(DATA.methods?.map((method) => [method.key, method]));
const EMPTY = ["", "n/a"];
const trackName = (track) => `${track}: ${DATA.tracks[track]}`;

// A row of means opens on the featured task, or else on the first that has its claim.
function claimLink(shown, keys) {
  const has = (study) => keys.every((key) => study.claims.some((claim) => claim.key === key));
  const studies = DATA.studies.filter((study) => shown.studies.includes(study.key) && has(study));
  const study = studies.find((own) => own.key === DATA.featured) ?? studies[0];
  const from = shown.studies.length > 1 ? shown.key : "";
  return study && link("explorer", { task: study.key, claim: keys[0], versus: keys[1], from });
}

// Which of two rows of a table is ahead, by their paired test.
function verdict(shown, keys) {
  const numbers = keys.map((key) => shown.rows.findIndex((row) => row.key === key));
  const leads = shown.leads.find((own) => numbers.every((number) => own.rows.includes(number)));
  const where = shown.studies.length > 1 ? `Over the ${shown.studies.length} tasks` : "On this task";
  if (!leads) return `${where}, no one score orders both of them, so they are not tested.`;
  const [above, below] = numbers.map((number) => leads.rows.indexOf(number)).sort((a, b) => a - b);
  const [lead, margin, differs] = leads.tests[below][above];
  const named = shown.columns.findIndex((column) => column.heading === "method");
  const names = [above, below].map((place) => shown.rows[leads.rows[place]].cells[named].replace(/ \[\w+\]/, ""));
  const [better, worse] = lead > 0 ? names.reverse() : names;
  const by = `${(Math.abs(lead) / 1000).toFixed(3)} ±${(margin / 1000).toFixed(3)} in ${leads.score}`;
  return differs
    ? `${where}, ${better} is ahead of ${worse}, by ${by}.`
    : `${where}, ${better} is not shown to differ from ${worse}: it leads by ${by}.`;
}

// Every word is looked for in the method's name, its settings and its citation. Hyphens count as spaces.
function isFound(item) {
  const plain = (text) => text.toLowerCase().replace(/[-_]/g, " ");
  const text = plain(`${item.key} ${METHODS.get(item.method).citation}`);
  return plain(address().view.get("search") ?? "").split(/[\s(),]+/).every((word) => text.includes(word));
}

function passesFilters(item) {
  const method = METHODS.get(item.method);
  return !method || (isFound(item) && ["", method.family].includes(address().view.get("family") ?? ""));
}

// Where else a search finds something: the first such table of each track.
function elsewhere(shown) {
  const search = address().view.get("search")?.trim();
  const finds = (own) => [...own.rows, ...own.columns].some((item) => item.method && isFound(item));
  const tables = search ? DATA.tables.filter(finds) : [];
  const others = tables.filter((own) => own.track !== shown.track || !tables.includes(shown));
  const firsts = others.filter((own) => own === others.find((one) => one.track === own.track));
  const links = firsts.map((own) => [" ", element("a", { href: link("leaderboard", { table: own.key, search }) }, own.track)]);
  return links.length ? element("p", { class: "elsewhere" }, tables.includes(shown) ? "Also on:" : "Not in this table, but on:", links) : [];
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
  const hidesRows = ranked.length > 0 && !view.has("search");
  const rows = view.has("rows") || !hidesRows ? found : ranked;

  const hasMore = headings.includes("passes");
  const [site, heads] = ["site F", "heads F"].map((heading) => headings.indexOf(heading));
  const needsHeads = heads >= 0 && rows.some((row) => filled(row, heads) && !filled(row, site));
  const isUsual = ({ heading }) => Object.hasOwn(DATA.meanings, heading) && (heading !== "heads F" || needsHeads);
  const isShown = (column, index) =>
    passesFilters(column) &&
    (view.has("columns") || !hasMore || isUsual(column)) &&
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
    left && hidesRows ? toggle(`${left} more rows, with no ${headings[lead]}`, "rows") : [],
    element("span", { class: hasMore ? null : "on-phones" }, lead === undefined ? [] : toggle("All columns", "columns")),
    both ? element("a", { href: both }, "Compare the two") : shown.studies.length ? faint(hint) : [],
  ];
  const isMinor = ({ heading, numeric }, index) =>
    numeric && lead !== undefined && !view.has("columns") && index !== lead && !["rank", "GFLOP", "heads F"].includes(heading);
  const columns = shown.columns.map((own, index) => ({ ...own, minor: isMinor(own, index) })).filter((_, index) => kept[index]);
  const ahead = both ? element("p", { class: "answer", role: "status" }, verdict(shown, picked)) : [];
  const answer = shown.answer ? element("p", { class: "answer" }, shown.answer) : [];
  return table(shown.title, "sort", columns, lines, answer, element("div", { class: "options" }, options), ahead);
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
  const tracks = distinct(DATA.tables.map((own) => own.track)).map(([track]) => [track, trackName(track)]);
  const families = [["", "all"], ...distinct(DATA.methods.map((method) => method.family).sort())];
  const input = (event) => {
    change({ search: event.target.value }, true);
    const fresh = document.getElementById(event.target.id);
    fresh.setSelectionRange(event.target.selectionStart, event.target.selectionEnd);
  };
  const typed = (event) => event.isComposing || input(event);
  const search = { type: "search", value: view.get("search") ?? "", input: typed, compositionend: input };
  const controls = [
    chooser("Track", tracks, shown.track, (track) =>
      opened(DATA.tables.find((own) => own.track === track).key),
    ),
    chooser("Model and task", offered.map((own) => [own.key, own.title]), shown.key, opened),
    chooser("Family", families, view.get("family") ?? "", (family) => ({ family })),
    labelled("Method", element("input", search)),
  ];
  const notes = element("ul", { class: "faint" }, shown.notes.map((note) => element("li", {}, note)));
  const below = [faint(`${shown.subtitle}.`), faint(shown.legend), notes];
  return [notices, element("div", { class: "controls" }, controls), elsewhere(shown), boardTable(shown), below];
}
