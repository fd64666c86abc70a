// The pages. Each is drawn afresh from the address.

const INTRODUCTION = "Which interpretability methods find the parts of a model that cause a behaviour? Higher is better; ± is a 95% interval.";

function methodList() {
  const rows = DATA.methods.map((own) => ({
    cells: [own.name, own.family, own.form, own.about.split("\n")[0]],
    href: link("method", { name: own.key }),
  }));
  const columns = [...["method", "family", "form"].map((heading) => ({ heading })), { heading: "what it does", prose: true }];
  return table("Every method", "sort", columns, rows);
}

function methodScores(method) {
  const found = DATA.tables.flatMap((shown) =>
    shown.rows.filter((row) => row.method === method.key).map((row) => {
      const cell = (heading) => row.cells[shown.columns.findIndex((own) => own.heading === heading)] ?? "";
      return { own: row.own, shown, cell };
    }),
  );
  const isFilled = (heading) => found.some(({ cell }) => !EMPTY.includes(cell(heading)));
  const scores = ["rank", ...Object.keys(DATA.meanings).filter((heading) => DATA.meanings[heading])].filter(isFilled);
  const rows = found.map(({ own, shown, cell }) => ({
    own,
    cells: [shown.title, ...["method", ...scores].map(cell)],
    href: link("leaderboard", { table: shown.key }),
  }));
  const columns = [{ heading: "table" }, { heading: "entry" }, ...scores.map((heading) => ({ heading, numeric: true }))];
  return table(`${method.name} in every table`, "sort", columns, rows);
}

function methodPage(method) {
  const [summary, ...rest] = method.about.split("\n");
  const { family, form, citation, file, hash } = method;
  const facts = { Family: family, Form: form, Citation: citation, File: file, "SHA-256": hash };
  const given = Object.entries(facts).filter(([, text]) => text);
  const source = element("details", {}, element("summary", {}, "Source"), element("pre", {}, method.source));
  return [
    element("p", {}, summary),
    rest.length ? element("pre", {}, rest.join("\n").replace(/^\n+/, "")) : [],
    element("dl", {}, given.map(([name, text]) => [element("dt", {}, name), element("dd", {}, text)])),
    method.source ? source : [],
    explorer(method.key),
    methodScores(method),
  ];
}

function figures() {
  const shown = DATA.figures.map(({ name, title, caption, inches, png }) => {
    const image = element("img", { src: `data:image/png;base64,${png}`, alt: title });
    const figure = titled(title, ["png", () => bytesOf(png)], image, faint(caption));
    figure.id = `figure-${name}`;
    figure.style.width = `${inches * 160}px`;
    return figure;
  });
  const entry = ({ name, title }) => element("li", {}, element("a", { href: link("figures", { figure: name }) }, title));
  const index = element("nav", { "aria-label": "Figures" }, element("ol", { class: "index" }, DATA.figures.map(entry)));
  return [index, element("div", { class: "panels" }, shown)];
}

const PAGES = new Map(
  DATA.tables
    ? [
        ["leaderboard", ["Leaderboard", () => [element("p", {}, INTRODUCTION), board()]]],
        ["methods", ["Methods", methodList]],
        ["explorer", ["Circuit explorer", explorer]],
        ["figures", ["Figures", figures]],
      ]
    : [["explorer", [DATA.studies[0].title, explorer]]],
);
const links = [...PAGES].map(([key, [title]]) => element("a", { href: `#${key}` }, title));

function draw() {
  const { page } = address();
  const notices = [];
  const method = page === "method" && chosen(DATA.methods ?? [], "name", notices, null);
  const key = PAGES.has(page) ? page : page === "method" && DATA.tables ? "methods" : [...PAGES.keys()][0];
  const [title, build] = method ? [method.name, () => methodPage(method)] : PAGES.get(key);
  for (const own of links) own.ariaCurrent = own.hash === `#${key}` ? "page" : null;
  document.title = `${title} – truepatch`;
  document.querySelector("main").replaceChildren(element("h1", {}, title), ...notices, ...[build()].flat(Infinity));
}

if (links.length > 1) document.querySelector("header nav").append(...links);
async function arrive() {
  clearTimeout(timer);
  unwritten = null;
  draw();
  await Promise.all([...document.images].map((image) => image.decode().catch(() => {})));
  scrollBackTo(history.state);
  if (!history.state) document.getElementById(`figure-${address().view.get("figure")}`)?.scrollIntoView();
}

history.scrollRestoration = "manual";
addEventListener("click", (event) => event.target.closest("a[href^='#']") && writeAddress(), true);
addEventListener("hashchange", () => {
  arrive();
  document.querySelector("main").focus({ preventScroll: true });
});
arrive();
