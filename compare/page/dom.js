// Elements are built from nodes and text, never from HTML, so a record's text cannot become markup.

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const PACKED = new Response(bytesOf(document.getElementById("data").textContent)).body;
const DATA = await new Response(PACKED.pipeThrough(new DecompressionStream("gzip"))).json();
const SVG_TAGS = new Set(["svg", "g", "circle", "rect", "line", "path", "polyline", "text", "title"]);

function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity));
  return node;
}

function faint(text) {
  return text ? element("p", { class: "faint" }, text) : [];
}

function notice(...content) {
  return element("p", { class: "notice", role: "alert" }, content);
}

// The marks take one stop of Tab between them. `next` gives the mark that an arrow key leads to, if any.
function rove(marks, next) {
  marks.forEach((mark, index) => {
    mark.setAttribute("tabindex", index ? -1 : 0);
    mark.addEventListener("focus", () => marks.forEach((own) => own.setAttribute("tabindex", own === mark ? 0 : -1)));
    mark.addEventListener("keydown", (event) => {
      const step = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
      if (!step) return;
      event.preventDefault();
      next(index, ...step)?.focus();
    });
  });
  return marks;
}

// `content` gives the file's text, or its bytes.
function saveButton(title, suffix, content) {
  const click = () => {
    const href = URL.createObjectURL(new Blob([content()]));
    const name = title.replace(/[^\p{L}\p{N}_]+/gu, "-").replace(/^-|-$/g, "").slice(0, 80);
    element("a", { href, download: `${name || "truepatch"}.${suffix}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return element("button", { class: "save", click, "aria-label": `Save ${title}` }, `Save ${suffix.toUpperCase()}`);
}

// Every table and figure is one of these.
function titled(title, save, ...content) {
  const heading = element("div", { class: "titled" }, element("h2", {}, title), saveButton(title, ...save));
  return element("section", {}, heading, content);
}

// A spreadsheet would run text that begins like a formula.
function asCsv(lines) {
  const inert = (text) => (/^\s*[=+@-]/.test(text) && Number.isNaN(Number(text)) ? `'${text}` : text);
  const quoted = (cell) => `"${inert(String(cell ?? "")).replaceAll('"', '""')}"`;
  return `\ufeff${lines.map((cells) => cells.map(quoted).join(",")).join("\n")}\n`;
}
