// The address holds the whole view, by name: #explorer?task=…&claim=…. Controls change it, and pages read it.

const PAUSE_MS = 500;
// Safari limits how often the address may change, so what is typed waits here for a pause.
let unwritten = null;
let timer;

function address() {
  const [page, query] = (unwritten ?? location.hash).slice(1).split(/\?(.*)/s);
  return { page, view: new URLSearchParams(query) };
}

function scrolls() {
  const places = [...document.querySelectorAll(".scrolls")].map((own) => [own.scrollLeft, own.scrollTop]);
  return [[scrollX, scrollY], ...places];
}

function scrollBackTo(places) {
  [window, ...document.querySelectorAll(".scrolls")].forEach((own, index) => own.scrollTo(...(places?.[index] ?? [0, 0])));
}

// It takes the place of this view in the history, so that Back leaves the page, and comes back to the same place.
function writeAddress() {
  clearTimeout(timer);
  history.replaceState(scrolls(), "", unwritten);
  unwritten = null;
}

function follow(href) {
  writeAddress();
  location.assign(href);
}

// A value may be a list. Empty ones are left out.
function link(page, values = {}) {
  const entries = Object.entries(values).flatMap(([key, own]) => [own].flat().map((value) => [key, value]));
  const query = String(new URLSearchParams(entries.filter(([, value]) => value)));
  return `#${page}${query && "?"}${query.replaceAll("%2F", "/")}`;
}

function change(values, isTyped = false) {
  const { page, view } = address();
  const kept = Object.fromEntries([...view.keys()].map((key) => [key, view.getAll(key)]));
  unwritten = link(page || [...PAGES.keys()][0], { ...kept, ...values });
  const [focused, places] = [document.activeElement.id, scrolls()];
  draw();
  scrollBackTo(places);
  document.getElementById(focused)?.focus({ preventScroll: true });
  clearTimeout(timer);
  if (isTyped) timer = setTimeout(writeAddress, PAUSE_MS);
  else writeAddress();
}

// The one of `items` that the address names. A name that is not here is said to be so, and not guessed at.
function chosen(items, name, notices, otherwise = items[0]) {
  const key = address().view.get(name);
  const found = items.find((item) => item.key === key);
  if (key && !found) notices.push(notice(`There is no “${key}” here.`));
  return found ?? otherwise;
}

function labelled(label, control) {
  control.id = `control-${label.replaceAll(" ", "-")}`;
  return element("div", {}, element("label", { for: control.id }, label), control);
}

// `choices` are [value, text], and `changes` gives what a choice does to the address.
function chooser(label, choices, value, changes) {
  const options = choices.map(([own, text]) => element("option", { value: own, selected: own === value ? "" : null }, text));
  return labelled(label, element("select", { change: (event) => change(changes(event.target.value)) }, options));
}

function toggle(label, name) {
  const checked = address().view.has(name) ? "" : null;
  const flip = (event) => change({ [name]: event.target.checked ? "all" : "" });
  const box = element("input", { type: "checkbox", id: `toggle-${name}`, checked, change: flip });
  return element("label", { class: "toggle" }, box, label);
}
