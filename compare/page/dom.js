// Elements are built from nodes and text, never from HTML, so a record's text cannot become markup.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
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
