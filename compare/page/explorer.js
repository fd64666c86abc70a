// The circuit explorer: one or two claims beside the exact effects, read by pointer or by arrow keys.

function largestOf(...lists) {
  return lists.flat().reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;
}

function colour(strength) {
  const end = strength < 0 ? "var(--negative)" : "var(--positive)";
  return `color-mix(in srgb, ${end} ${Math.round(100 * Math.abs(strength))}%, var(--nil))`;
}

function ranksOf(values) {
  const ranks = [];
  const order = [...values.keys()].sort((a, b) => Math.abs(values[b]) - Math.abs(values[a]));
  order.forEach((site, place) => {
    const isTied = place > 0 && Math.abs(values[site]) === Math.abs(values[order[place - 1]]);
    ranks[site] = isTied ? ranks[order[place - 1]] : place + 1;
  });
  return ranks;
}

// A value of null is a site of which the claim says nothing. The square root keeps one large site from hiding the rest.
function siteMap(study, title, { values, largest, named, scale }, describe, choose) {
  const grid = study.rows.map(() => study.columns.map(() => element("td")));
  const cells = values.map((value, site) => {
    const [row, column] = study.cells[site];
    return (grid[row][column] = element("td", {
      "data-site": study.sites[site],
      "aria-label": describe(site),
      title: describe(site),
      class: named.includes(site) ? "named" : value === null ? "silent" : null,
      style: value === null ? null : `background: ${colour(Math.sign(value) * Math.sqrt(Math.abs(value) / largest))}`,
      mouseenter: () => choose(site),
      focus: () => choose(site),
    }));
  });
  rove(cells, (site, up, right) => {
    const [row, column] = study.cells[site];
    // Cells without a site are stepped over.
    for (let next, far = 1; (next = grid[row + far * up]?.[column + far * right]); far++) {
      if (next.dataset.site) return next;
    }
  });
  const upright = study.columns.some((name) => name.length > 3) ? "upright" : null;
  const lines = grid.map((own, row) => element("tr", {}, element("th", { scope: "row" }, study.rows[row]), own));
  const headings = study.columns.map((name) => element("th", { scope: "col", class: upright }, name));
  const map = element("table", { class: "map", role: "grid" }, lines.reverse(), element("tr", {}, element("th"), headings));
  const saved = () => asCsv([["site", "value"], ...study.sites.map((name, site) => [name, values[site]])]);
  return titled(title, ["csv", saved], element("div", { class: "chart" }, map), faint(scale));
}

function siteList(study, claims, title, name, sites, ranks, note) {
  const several = claims.length > 1;
  const member = (claim, site) => (claim.named.includes(site) ? "yes" : "no");
  const claimed = (claim, site) => (claim.scores ? (claim.scores[site] ?? "n/a") : member(claim, site));
  const withBoth = several ? [] : claims.filter((claim) => claim.scores && claim.isSet);
  const headings = [
    ...claims.map((claim) => (several ? claim.label : claim.scores ? "claimed" : "in the circuit")),
    ...withBoth.map(() => "in the circuit"),
    ...["exact", ...(study.intervals ? ["low", "high"] : []), "exact rank"],
  ];
  const line = (site) => [
    ...[study.sites[site], ...claims.map((claim) => claimed(claim, site)), ...withBoth.map((claim) => member(claim, site))],
    ...[study.exact[site], ...(study.intervals ? (study.intervals[site] ?? ["", ""]) : []), ranks[site]],
  ];
  const columns = [{ heading: study.unit ?? "site" }, ...headings.map((heading) => ({ heading, numeric: true }))];
  const rows = sites.map((site) => ({ cells: line(site).map(String) }));
  return rows.length ? table(title, name, columns, rows, faint(note)) : [];
}

function factsOf(claims) {
  const headings = [...new Set(claims.flatMap((claim) => Object.keys(claim.facts)))];
  const hasSets = claims.some((claim) => claim.set);
  const last = hasSets ? ["named sites", "their recovery"] : ["named sites"];
  const column = (heading, index) => ({ heading, numeric: true, minor: index > 2 && heading !== "GFLOP" });
  const columns = [{ heading: "method" }, ...[...headings, ...last].map(column)];
  const row = ({ label, facts, size, set, own, method }) => ({
    cells: [
      ...[label, ...headings.map((heading) => facts[heading] ?? "n/a"), String(set?.size ?? size)],
      ...(hasSets ? [set?.text ?? "n/a"] : []),
    ],
    href: link("method", { name: method }),
    own,
  });
  const notes = [
    claims.some((claim) => claim.set && claim.scores) && "Circuit F, S and M are its ranking's, and the recovery is that of its own circuit.",
    claims.some((claim) => claim.seeds > 1) && "Claimed values are means over seeds, and the named sites are the first seed's.",
    ...new Set(claims.flatMap((claim) => claim.legend)),
  ];
  return table("Scores", "facts", columns, claims.map(row), faint(notes.filter(Boolean).join(" ")));
}

// The sites at the top of one claim and not of the other, by their exact effects.
function disagreements(study, claims) {
  const [first, second] = claims.map((claim) => claim.top);
  const alone = [...new Set([...first, ...second])].filter((site) => first.includes(site) !== second.includes(site));
  return alone.sort((a, b) => Math.abs(study.exact[b]) - Math.abs(study.exact[a])).slice(0, 15);
}

function comparison(study, claims) {
  const prompt = "Hover over a site, or tab to a drawing and use the arrow keys.";
  const readout = element("p", { class: "readout", role: "status" }, prompt);
  const ranks = study.ranks ?? ranksOf(study.exact);
  const ownRanks = claims.map((claim) => claim.scores && study.cells && ranksOf(claim.scores));
  const describe = (site) => {
    const says = claims.map((claim, number) => {
      const who = claims.length > 1 ? `${claim.label} ` : "";
      const named = claim.named.includes(site);
      if (!claim.scores) return `${who}${named ? "in" : "not in"} the circuit`;
      if (claim.scores[site] === null) return `${who}no claim`;
      const rank = ownRanks[number] ? ` (rank ${ownRanks[number][site]})` : "";
      return `${who}claimed ${claim.scores[site]}${rank}${named ? (claim.isSet ? ", in the circuit" : ", named") : ""}`;
    });
    const interval = study.intervals?.[site] ? `, from ${study.intervals[site].join(" to ")}` : "";
    return `${study.sites[site]}: ${[...says, `exact ${study.exact[site]} (rank ${ranks[site]})${interval}`].join("; ")}`;
  };
  const choose = (site) => {
    readout.textContent = describe(site);
    for (const mark of document.querySelectorAll("[data-site], [data-point]")) {
      mark.classList.toggle("chosen", (mark.dataset.site ?? mark.dataset.point) === study.sites[site]);
    }
  };
  // Estimates of the effects share the exact map's colours. Scores in other units cannot.
  const estimates = claims.filter((claim) => claim.scores && claim.isEstimate);
  const largest = largestOf(study.exact, ...estimates.map((claim) => claim.scores));
  const shared = { largest, scale: `Full colour is ±${largest}.` };
  const mapOf = (claim) => {
    const values = claim.scores ?? study.sites.map((_, site) => Number(claim.named.includes(site)));
    const own = largestOf(values);
    const scale = claim.scores ? `Its scores are not effects, and have their own scale: full colour is ±${own}.` : "It gives no scores.";
    const colours = estimates.includes(claim) ? shared : { largest: own, scale };
    return siteMap(study, claims.length > 1 ? claim.label : "Claimed", { values, named: claim.named, ...colours }, describe, choose);
  };
  const scored = claims.filter((claim) => claim.scores);
  const drawings = [
    study.cells ? [claims.map(mapOf), siteMap(study, "Exact", { values: study.exact, named: [], ...shared }, describe, choose)] : [],
    study.unit === "edge" ? claims.map((claim) => edgeGraph(study, claim, describe, choose)) : [],
    recovery(study, claims),
    scored.length ? scatter(study, scored, describe, choose) : [],
  ];
  const mapKey = study.cells && [
    `In a map, up is ${study.axes[0]} and across is ${study.axes[1]}. Blue is positive and red negative, on a square-root scale.`,
    claims.some((own) => own.named.length) ? " A dot marks a named site: one of the claim's circuit, or else of its top sites." : "",
    claims.some((own) => own.scores?.includes(null)) ? " The claim says nothing of a hatched site." : "",
    " An exact effect is the share of the behaviour that patching that site alone restores.",
  ].join("");
  const list = (title, name, sites, note) => siteList(study, claims, title, name, sites, ranks, note);
  const [claim] = claims;
  const lists =
    claims.length > 1
      ? [list("Near the top of only one of the two", "apart", disagreements(study, claims))]
      : claim?.top
        ? [
            list(`Its top ${study.unit ?? "site"}s`, "top", claim.top),
            list("The largest that it missed", "missed", claim.missed, claim.isSet ? "Outside its circuit." : `Outside its top ${claim.top.length}. It gives no circuit.`),
            claim.isEstimate ? list("Its largest errors", "errors", claim.errors) : [],
          ]
        : [list("The largest effects", "top", [...ranks.keys()].sort((a, b) => ranks[a] - ranks[b]).slice(0, 20))];
  return [
    [study.lead, study.note].filter(Boolean).map((text) => element("p", {}, text)),
    claim?.facts ? factsOf(claims) : [],
    readout,
    faint(mapKey),
    element("div", { class: "panels" }, drawings),
    element("div", { class: "panels" }, lists),
  ];
}

// The claim that the address names by its key or by its method. Any stand-in is said to be one.
function claimNamed(claims, name, notices, otherwise) {
  const key = address().view.get(name);
  const exact = claims.find((own) => own.key === key);
  if (!key || exact) return exact ?? otherwise;
  const method = DATA.studies.flatMap((study) => study.claims).find((own) => [own.key, own.method].includes(key))?.method;
  const settings = claims.filter((own) => own.method === method);
  const shown = settings[0] ?? otherwise;
  const lacks = method ? `This task has no claim of “${key}”.` : `There is no “${key}” here.`;
  const why = settings.length && key === method ? settings.length > 1 && `“${key}” has ${settings.length} settings.` : lacks;
  if (why) notices.push(notice(why, shown ? ` This is ${shown.label}.` : ""));
  return shown;
}

// Given `method`, only its claims are offered.
function explorer(method) {
  if (!DATA.tables) return comparison(DATA.studies[0], DATA.studies[0].claims);
  const { view } = address();
  const claimsOf = (study) => study.claims.filter((claim) => !method || claim.method === method);
  const studies = DATA.studies.filter((study) => claimsOf(study).length);
  if (!studies.length) return faint("There are no claims to draw.");
  const notices = [];
  const study = chosen(studies, "task", notices, studies.find((own) => own.key === DATA.featured));
  const offered = claimsOf(study);
  const claim = claimNamed(offered, "claim", notices, offered.find((own) => own.own) ?? offered[0]);
  const other = claimNamed(study.claims, "versus", notices, null);
  const means = DATA.tables.find((own) => own.key === view.get("from") && own.studies.includes(study.key));
  if (means) notices.push(notice(`That row is a mean of ${means.studies.length} tasks. This is ${study.title} alone; choose another under Task.`));
  const named = (items) => items.map((item) => [item.key, item.title ?? item.label]);
  const controls = [
    chooser("Task", named(studies), study.key, (task) => ({ task, claim: view.get("claim") ?? claim.key })),
    chooser("Claim", named(offered), claim.key, (key) => ({ task: study.key, claim: key })),
    chooser("Compare with", [["", "nothing"], ...named(study.claims)], other?.key ?? "", (versus) => ({
      task: study.key,
      claim: claim.key,
      versus,
    })),
  ];
  const claims = other && other !== claim ? [claim, other] : [claim];
  const tested = claims.length > 1 ? [means, DATA.tables.find((own) => own.key === study.key)].filter(Boolean) : [];
  const verdicts = tested.map((shown) => element("p", { class: "answer" }, verdict(shown, [claim.key, other.key])));
  const sites = faint(`The sites are ${DATA.tracks[study.track]}.`);
  return [notices, element("div", { class: "controls" }, controls), sites, verdicts, comparison(study, claims)];
}
