// The pages, chosen by the address's fragment. Each is built once, so going back keeps its filters.

const INTRODUCTION =
  "Interpretability methods claim that parts of a language model cause a behaviour. These tables score each " +
  "claim by what its circuits do, and against exact patching. Choose a heading to sort, or a method to see what it claimed.";
const SCORES = ["rank", "log odds", "swap F", "circuit F", "circuit S", "circuit M", "site F", "GFLOP"];

function methodList() {
  const rows = DATA.methods.map((own, method) => ({
    method,
    cells: [own.name, own.family, own.form, own.about.split("\n")[0]],
  }));
  return sortable([["method", false], ["family", false], ["form", false], ["what it does", false, "prose"]], rows).node;
}

function methodScores(method) {
  const found = DATA.tables.flatMap((table) =>
    table.rows.filter((row) => row.method === method).map((row) => {
      const cell = (heading) => row.cells[table.columns.findIndex(([own]) => own === heading)] ?? "";
      return { own: row.own, title: table.title, cell };
    }),
  );
  const scores = SCORES.filter((heading) => found.some(({ cell }) => !["", "n/a"].includes(cell(heading))));
  const rows = found.map(({ own, title, cell }) => ({ own, cells: [title, ...["method", ...scores].map(cell)] }));
  return sortable([["table", false, "prose"], ["entry", false], ...scores.map((own) => [own, true])], rows).node;
}

function methodPage(number) {
  const method = DATA.methods[number];
  const [summary, ...rest] = method.about.split("\n");
  const { family, form, citation, file, hash } = method;
  const facts = { Family: family, Form: form, Citation: citation, File: file, "SHA-256": hash };
  const given = Object.entries(facts).filter(([, text]) => text);
  const source = element("details", {}, element("summary", {}, "Source"), element("pre", {}, method.source));
  return [
    element("p", {}, summary),
    rest.length ? element("pre", {}, rest.join("\n").replace(/^\n+/, "")) : [],
    element("dl", {}, given.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)])),
    method.source ? source : [],
    element("h2", {}, "Its claim beside the oracle"),
    explorer(number),
    element("h2", {}, "Scores"),
    methodScores(number),
  ];
}

function figures() {
  const shown = DATA.figures.map(({ name, caption, inches, png }) => {
    const image = element("img", { src: `data:image/png;base64,${png}`, alt: name });
    return element("figure", { style: `width: ${inches * 160}px` }, image, element("figcaption", {}, caption));
  });
  return element("div", { class: "figures" }, shown);
}

const PAGES = new Map(
  DATA.tables
    ? [
        ["leaderboard", ["Leaderboard", () => [element("p", {}, INTRODUCTION), ...board()]]],
        ["methods", ["Methods", methodList]],
        ["explorer", ["Circuit explorer", explorer]],
        ["figures", ["Figures", figures]],
      ]
    : [["explorer", [DATA.studies[0].title, explorer]]],
);
const links = [...PAGES].map(([key, [title]]) => element("a", { href: `#${key}` }, title));
DATA.methods?.forEach((own, number) => PAGES.set(`method-${number}`, [own.name, () => methodPage(number)]));
const built = new Map();

function route(event) {
  const key = PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : [...PAGES.keys()][0];
  const [title, build] = PAGES.get(key);
  if (!built.has(key)) built.set(key, element("div", {}, element("h1", {}, title), [build()].flat(2)));
  for (const link of links) link.ariaCurrent = link.hash === `#${key}` ? "page" : null;
  document.title = `${title} – truepatch`;
  const main = document.querySelector("main");
  main.replaceChildren(built.get(key));
  if (event) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

if (links.length > 1) document.querySelector("nav").append(...links);
addEventListener("hashchange", route);
route();
