// The explorer's drawings, as SVG that keeps its look when it is saved.

const SERIES = ["#2f86c5", "#d98e04"];
const [POSITIVE, NEGATIVE, GREY] = ["#2f86c5", "#d1495b", "#8b949e"];
const [WIDE, HIGH, LEFT, BELOW, EDGE] = [360, 330, 48, 42, 12];

function chart(title, width, height, content, caption) {
  const look = { "font-family": "sans-serif", "font-size": 11, fill: "currentColor", width };
  const node = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": title, ...look }, content);
  const saved = () => new XMLSerializer().serializeToString(node);
  return titled(title, ["svg", saved], element("div", { class: "chart" }, node), faint(caption));
}

// Marks of sites, which the arrow keys go through in order of their exact effects' size.
function siteMarks(study, marks, describe, choose) {
  const ordered = marks.sort(([a], [b]) => Math.abs(study.exact[b]) - Math.abs(study.exact[a]));
  const nodes = ordered.map(([site, tag, look]) => {
    const pick = () => choose(site);
    const attributes = { ...look, "data-point": study.sites[site], role: "img", mouseenter: pick, focus: pick };
    return element(tag, attributes, element("title", {}, describe(site)));
  });
  return rove(nodes, (index, up, right) => nodes[index + right - up]);
}

// An axis is {label, ticks, share}, where `share` takes a value to its place from 0 to 1.
function axes(across, up) {
  const x = (value) => LEFT + (WIDE - LEFT - EDGE) * across.share(value);
  const y = (value) => HIGH - BELOW - (HIGH - BELOW - EDGE) * up.share(value);
  const rule = (x1, y1, x2, y2) => element("line", { x1, y1, x2, y2, stroke: GREY, "stroke-opacity": 0.25 });
  const tick = (value, kind, attributes) =>
    element("text", { class: kind, ...attributes }, Math.abs(value) < 1e5 ? String(value) : value.toExponential(0));
  const frame = [
    across.ticks.map((own) => rule(x(own), EDGE, x(own), HIGH - BELOW)),
    up.ticks.map((own) => rule(LEFT, y(own), WIDE - EDGE, y(own))),
    across.ticks.map((own) => tick(own, "across", { x: x(own), y: HIGH - BELOW + 15, "text-anchor": "middle" })),
    up.ticks.map((own) => tick(own, "up", { x: LEFT - 4, y: y(own), dy: 4, "text-anchor": "end" })),
    element("text", { x: (WIDE + LEFT) / 2, y: HIGH - 6, "text-anchor": "middle" }, across.label),
    element("text", { transform: `translate(10 ${(HIGH - BELOW) / 2}) rotate(-90)`, "text-anchor": "middle" }, up.label),
  ];
  return { x, y, frame };
}

function key(names) {
  const line = ([name, fill], index) => element("text", { x: LEFT + 6, y: 24 + 14 * index, fill }, name.slice(0, 48));
  return names.map(line);
}

// Both axes have one scale, linear near 0 and logarithmic beyond, so a point on the diagonal is exactly right.
function scatter(study, claims, describe, choose) {
  const values = [...study.exact, ...claims.flatMap((claim) => claim.scores)];
  const stretched = (value) => Math.asinh(value / 0.01);
  const [low, high] = [Math.min(-0.01, ...values), Math.max(0.01, ...values)].map((own) => 1.06 * stretched(own));
  const share = (value) => (stretched(value) - low) / (high - low);
  const step = Math.ceil((high - low) / Math.LN10 / 8);
  const powers = Array.from({ length: 9 }, (_, index) => Number(`1e${index * step - (step > 1 ? 0 : 1)}`));
  const ticks = [0, ...powers, ...powers.map((own) => -own)].filter((own) => share(own) >= 0 && share(own) <= 1);
  if (ticks.length < 3) ticks.push(-0.01, 0.01);
  const { x, y, frame } = axes({ label: "exact effect", ticks, share }, { label: "claimed", ticks, share });
  const ends = { x1: LEFT, y1: HIGH - BELOW, x2: WIDE - EDGE, y2: EDGE };
  const dots = claims.flatMap((claim, number) =>
    claim.scores.flatMap((score, site) => {
      const look = { cx: x(study.exact[site]), cy: y(score), r: 3, fill: SERIES[number], "fill-opacity": 0.6 };
      return score === null ? [] : [[site, "circle", look]];
    }),
  );
  const points = siteMarks(study, dots, describe, choose);
  const names = claims.length > 1 ? key(claims.map((claim, number) => [claim.label, SERIES[number]])) : [];
  const content = [frame, element("line", { ...ends, stroke: GREY, "stroke-dasharray": 3 }), points, names];
  const units = claims.filter((own) => !own.isEstimate).map((own) => ` The scores of ${own.label} are not on the effects' scale.`);
  const which = study.unit ? ` It has the ${study.unit}s that any claim or the oracle puts near the top.` : "";
  return chart("Claimed against exact", WIDE, HIGH, content, `One scale, logarithmic beyond ±0.01.${which}${units.join("")}`);
}

function recovery(study, claims) {
  const shown = claims.map((claim, number) => [claim, SERIES[number]]);
  const pointsOf = (claim) => [...(claim.curve ?? []), ...(claim.worst ?? []), ...(claim.set ? [[claim.set.size, claim.set.recovery]] : [])];
  const curves = shown.filter(([claim]) => pointsOf(claim).length);
  if (!claims.some((claim) => pointsOf(claim).length)) return [];
  const lowest = Math.max(-1, Math.min(0, ...curves.flatMap(([claim]) => pointsOf(claim).map(([, value]) => value))));
  const sizes = [1, 10, 100, 1000, 10_000, 100_000].filter((size) => size <= study.nSites);
  const { x, y, frame } = axes(
    { label: "sites in the circuit", ticks: sizes, share: (size) => Math.log(Math.max(size, 1)) / Math.log(study.nSites) },
    {
      label: "recovery",
      ticks: [-1, -0.5, 0, 0.25, 0.5, 0.75, 1].filter((tick) => tick >= lowest),
      share: (value) => (Math.max(value, lowest) - lowest) / (1.2 - lowest),
    },
  );
  const lines = curves.map(([claim, colour]) => {
    const line = (curve, look) => {
      const points = curve.map(([size, value]) => `${x(size)},${y(value)}`).join(" ");
      return element("polyline", { points, fill: "none", stroke: colour, "stroke-width": 1.5, ...look });
    };
    const dot = ([size, value]) =>
      element("circle", { cx: x(size), cy: y(value), r: 3, fill: colour }, element("title", {}, `${size} sites: ${value}`));
    const both = [line(claim.curve), line(claim.worst, { "stroke-dasharray": "4 3" })];
    const ring = ({ size, recovery, text }) => {
      const look = { cx: x(size), cy: y(recovery), r: 5, fill: "transparent", stroke: colour, "stroke-width": 2 };
      return element("circle", look, element("title", {}, `Its circuit of ${size}: ${text}`));
    };
    return element("g", { "data-curve": claim.key }, both, claim.curve.map(dot), claim.set ? ring(claim.set) : []);
  });
  const names = key(curves.map(([claim, colour]) => [claim.label, colour]));
  const caption =
    "What the top sites recover of the model's output on held-out pairs: alone, and dashed, in the worst case. " +
    "A ring is a claim's own circuit.";
  return chart("Recovery", WIDE, HIGH, [frame, lines, names], caption + (lowest === -1 ? " Values are cut at −1." : ""));
}

function depthOf(node) {
  const layer = /\d+/.exec(node)?.[0];
  return layer ? 2 * layer + node.startsWith("m") : node === "input" ? -1 : Infinity;
}

// A claim's top edges, and dashed, the largest that it leaves out.
function edgeGraph(study, claim, describe, choose) {
  const edges = [...new Set([...claim.top, ...claim.missed])].map((site) => {
    const [sender, receiver] = study.sites[site].replace(/<.>$/, "").split("->");
    return { site, sender, receiver, port: "qkv".indexOf(/<(.)>$/.exec(study.sites[site])?.[1]) };
  });
  const isLeftOut = (site) => !(claim.isSet ? claim.named : claim.top).includes(site);
  const nodes = [...new Set(edges.flatMap((edge) => [edge.sender, edge.receiver]))].sort();
  const depths = [...new Set(nodes.map(depthOf))].sort((a, b) => b - a);
  const rows = depths.map((depth) => nodes.filter((node) => depthOf(node) === depth));
  const [width, height] = [Math.max(420, 62 * Math.max(...rows.map((row) => row.length)) + 30), 36 * rows.length + 8];
  // Rows are staggered, so that an edge seldom runs through the nodes between its ends.
  const at = (node, number, row) => [15 + (width - 30) * ((row.indexOf(node) + 0.5 + ((number % 3) - 1) / 4) / row.length), 22 + 36 * number];
  const places = new Map(rows.flatMap((row, number) => row.map((node) => [node, at(node, number, row)])));
  const largest = Math.max(...edges.map((edge) => Math.abs(study.exact[edge.site]))) || 1;
  const paths = edges.map(({ site, sender, receiver, port }) => {
    const [[x1, y1], [x2, y2]] = [places.get(sender), places.get(receiver)];
    const look = {
      d: `M${x1},${y1} Q${(x1 + x2) / 2 + 16 * port + (y1 - y2) / 8},${(y1 + y2) / 2} ${x2},${y2}`,
      fill: "none",
      stroke: study.exact[site] < 0 ? NEGATIVE : POSITIVE,
      "stroke-opacity": 0.75,
      "stroke-width": 0.7 + 5 * Math.sqrt(Math.abs(study.exact[site]) / largest),
      "stroke-dasharray": isLeftOut(site) ? "5 4" : null,
    };
    return [site, "path", look];
  });
  const boxes = [...places].map(([node, [x, y]]) => [
    element("rect", { x: x - 25, y: y - 9, width: 50, height: 18, rx: 4, fill: "#eef1f4", stroke: GREY }),
    element("text", { x, y: y + 4, "text-anchor": "middle", fill: "#1b1f24" }, node),
  ]);
  const caption =
    `Its top edges and the largest that it missed. Dashed ones are outside its ${claim.isSet ? "circuit" : "top"}. ` +
    "Width is the exact effect; red is negative.";
  return chart(`Edges of ${claim.label}`, width, height, [siteMarks(study, paths, describe, choose), boxes], caption);
}
