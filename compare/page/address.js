// The address holds the whole view, by name: #explorer?task=…&claim=…. Controls change it, and pages read it.

function address() {
  const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { page, view: new URLSearchParams(query) };
}

// A value may be a list. Empty ones are left out.
function link(page, values = {}) {
  const entries = Object.entries(values).flatMap(([key, own]) => [own].flat().map((value) => [key, value]));
  const query = String(new URLSearchParams(entries.filter(([, value]) => value)));
  return `#${page}${query && "?"}${query.replaceAll("%2F", "/")}`;
}

// It takes the place of this view in the history, so that Back leaves the page.
function change(values) {
  const { page, view } = address();
  const kept = Object.fromEntries([...view.keys()].map((key) => [key, view.getAll(key)]));
  history.replaceState(null, "", link(page || [...PAGES.keys()][0], { ...kept, ...values }));
  const focused = document.activeElement.id;
  const scrolled = [...document.querySelectorAll(".scrolls")].map((own) => [own.scrollLeft, own.scrollTop]);
  draw();
  document.querySelectorAll(".scrolls").forEach((own, index) => own.scrollTo(...(scrolled[index] ?? [0, 0])));
  document.getElementById(focused)?.focus({ preventScroll: true });
}

// The one of `items` that the address names. A name that is not here is said to be so, and not guessed at.
function chosen(items, name, notices, otherwise = items[0]) {
  const key = address().view.get(name);
  const found = items.find((item) => item.key === key);
  if (key && !found) notices.push(element("p", { class: "notice", role: "alert" }, `There is no “${key}” here.`));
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
