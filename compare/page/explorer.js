// The circuit explorer: one or two claims beside the exact effects, read by pointer or by arrow keys.

const STEPS = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// From -1 to 1, on a square-root scale so that one large site does not hide the rest.
function strengths(values) {
  const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;
  return values.map((value) => value && Math.sign(value) * Math.sqrt(Math.abs(value) / largest));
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

// A value of null is a site of which the claim says nothing.
function siteMap(study, title, values, named, describe, choose) {
  const grid = study.rows.map(() => study.columns.map(() => element("td")));
  const cells = strengths(values).map((strength, site) => {
    const [row, column] = study.cells[site];
    const step = (event) => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      const [up, right] = STEPS[event.key];
      // Cells without a site are stepped over.
      for (let next, far = 1; (next = grid[row + far * up]?.[column + far * right]); far++) {
        if (next.dataset.site) return next.focus();
      }
    };
    const focus = (event) => {
      for (const cell of cells) cell.tabIndex = cell === event.target ? 0 : -1;
      choose(site);
    };
    return (grid[row][column] = element("td", {
      "data-site": study.sites[site],
      "aria-label": describe(site),
      title: describe(site),
      class: named.includes(site) ? "named" : strength === null ? "silent" : null,
      style: strength === null ? null : `background: ${colour(strength)}`,
      tabindex: site ? -1 : 0,
      mouseenter: () => choose(site),
      keydown: step,
      focus,
    }));
  });
  const upright = study.columns.some((name) => name.length > 3) ? "upright" : null;
  const lines = grid.map((own, row) => element("tr", {}, element("th", { scope: "row" }, study.rows[row]), own));
  const headings = study.columns.map((name) => element("th", { scope: "col", class: upright }, name));
  const map = element("table", { class: "map", role: "grid" }, lines.reverse(), element("tr", {}, element("th"), headings));
  const saved = () => asCsv([["site", "value"], ...study.sites.map((name, site) => [name, values[site]])]);
  return titled(title, ["csv", saved], element("div", { class: "chart" }, map));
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
  const columns = [{ heading: "method" }, ...[...headings, ...last].map((heading) => ({ heading, numeric: true }))];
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
    claims.find((claim) => claim.legend)?.legend,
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
  const prompt = study.cells ? "Hover over a site, or tab to a map and use the arrow keys." : "Hover over a point or an edge.";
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
  const mapOf = (claim) => {
    const values = claim.scores ?? study.sites.map((_, site) => Number(claim.named.includes(site)));
    return siteMap(study, claims.length > 1 ? claim.label : "Claimed", values, claim.named, describe, choose);
  };
  const scored = claims.filter((claim) => claim.scores);
  const drawings = [
    study.cells ? [claims.map(mapOf), siteMap(study, "Exact", study.exact, [], describe, choose)] : [],
    study.unit === "edge" ? claims.map((claim) => edgeGraph(study, claim, describe, choose)) : [],
    recovery(study, claims),
    scored.length ? scatter(study, scored, choose) : [],
  ];
  const mapKey =
    study.cells &&
    `In a map, up is ${study.axes[0]} and across is ${study.axes[1]}. Blue is positive and red negative, as a share of ` +
      `that map's largest value on a square-root scale.${claims.some((own) => own.named.length) ? " Dots mark the named sites." : ""}`;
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
    element("div", { class: "panels" }, drawings),
    faint(mapKey),
    element("div", { class: "panels" }, lists),
  ];
}

// Given `method`, only its claims are offered.
function explorer(method) {
  if (!DATA.tables) return comparison(DATA.studies[0], DATA.studies[0].claims);
  const claimsOf = (study) => study.claims.filter((claim) => !method || claim.method === method);
  const studies = DATA.studies.filter((study) => claimsOf(study).length);
  if (!studies.length) return faint("There are no claims to draw.");
  const notices = [];
  const study = chosen(studies, "task", notices, studies.find((own) => own.key === DATA.featured));
  const offered = claimsOf(study);
  const claim = chosen(offered, "claim", notices, offered.find((own) => own.own));
  const other = chosen(study.claims, "versus", notices, null);
  const named = (items) => items.map((item) => [item.key, item.title ?? item.label]);
  const moved = (task) => {
    const stays = (own) => studies.find((one) => one.key === task).claims.find((one) => one.key === own?.key)?.key;
    return { task, claim: stays(claim), versus: stays(other) };
  };
  const controls = [
    chooser("Task", named(studies), study.key, moved),
    chooser("Claim", named(offered), claim.key, (key) => ({ task: study.key, claim: key })),
    chooser("Compare with", [["", "nothing"], ...named(study.claims)], other?.key ?? "", (versus) => ({
      task: study.key,
      claim: claim.key,
      versus,
    })),
  ];
  const claims = other && other !== claim ? [claim, other] : [claim];
  return [notices, element("div", { class: "controls" }, controls), comparison(study, claims)];
}
