// Elements are built only here, from nodes and text and never from markup, so no text can become HTML.

export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== null && value !== undefined) element.setAttribute(key, value);
  }
  fill(element, children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

export function card(title, ...children) {
  return el("section.card", { "aria-label": title }, el("h3", {}, title), children);
}

const SIGNS = { good: "✓", partly: "!", bad: "✕", unsure: "?", plain: "i", absent: "–" };
const TONES = {
  good: ["ok", "yes", "clean", "verified"],
  partly: ["limited", "slow", "warning"],
  bad: ["impossible", "no", "error", "fault", "failed"],
  plain: ["note", "unrelated", "built"],
  absent: ["excluded", "cancelled", "expired"],
};

// A word that a newer server adds is shown as unsure, never as good.
export function toneOf(word) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "unsure";
}

export function signOf(word) {
  return SIGNS[toneOf(word)];
}

// Each tone has a sign as well as a colour.
export function badge(word) {
  return el(`span.badge.${toneOf(word)}`, { "aria-hidden": "true" }, signOf(word));
}

export function marked(word, label = word) {
  return el("span.marked", {}, badge(word), label);
}

export function inWords(names) {
  return new Intl.ListFormat("en").format(names);
}

// Text to copy. `file` is a name to download it under, and `shown` the same text with markup.
export function listing(text, label, { file, shown } = {}) {
  const download = file && el("button", { type: "button", click: () => save(file, text) }, "Download");
  return el(
    "div.listing",
    {},
    el("div.actions", {}, el("span", {}, label), copyButton("Copy", () => text), download),
    el(file ? "pre" : "pre.wrapped", { tabindex: 0, role: "group", "aria-label": label }, el("code", {}, shown ?? (file ? text : text.split(/(?<=\n)/).map(wrappedLine)))),
  );
}

// Each word is a box, or a line could break between a flag and its dashes.
function wrappedLine(line) {
  return el("span", {}, line.split(/(\S+)/).map((part, place) => (place % 2 ? el("span", {}, part) : part)));
}

function save(name, text) {
  // As text/plain, browsers would save Dockerfile as Dockerfile.txt.
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// `wide` is the column that holds sentences.
export function table(header, rows, wide) {
  const body = rows.map(([first, ...rest]) =>
    el("tr", {}, el("th", { scope: "row" }, first), rest.map((cell, n) => el(n === wide - 1 ? "td.wide" : "td", { "data-label": header[n + 1] }, cell))),
  );
  const head = el("tr", {}, header.map((name) => el("th", { scope: "col" }, name)));
  return el("table.facts", {}, el("thead", {}, head), el("tbody", {}, body));
}

export function copyButton(label, text) {
  const button = el("button", { type: "button", click: copy }, label);
  async function copy() {
    const copied = await toClipboard(text());
    button.focus();
    button.textContent = copied ? "Copied" : "Could not copy";
    announce(button.textContent);
    setTimeout(() => (button.textContent = label), 1500);
  }
  return button;
}

async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A server on plain HTTP, as inside many sites, gets no clipboard API.
    const holder = el("textarea.unseen", {}, text);
    document.body.append(holder);
    holder.select();
    const copied = document.execCommand("copy");
    holder.remove();
    return copied;
  }
}

let panels = 0;

// `show(name, panel)` fills the panel. `chosen(name)` hears only of the user's own choices.
export function tabs(label, names, first, show, chosen) {
  const panel = el("div", { role: "tabpanel", id: `panel-${++panels}` });
  const buttons = names.map((name, place) =>
    el("button", { type: "button", role: "tab", "aria-controls": panel.id, click: () => choose(place) }, name),
  );
  function select(place) {
    buttons.forEach((button, other) => {
      button.setAttribute("aria-selected", other === place);
      button.tabIndex = other === place ? 0 : -1;
    });
    // Each choice gets a holder of its own, so a slow answer cannot land in a later one.
    const holder = el("div");
    panel.setAttribute("aria-label", names[place]);
    fill(panel, holder);
    show(names[place], holder);
  }
  function choose(place) {
    select(place);
    buttons[place].focus();
    chosen(names[place]);
  }
  function keydown(event) {
    const now = buttons.indexOf(event.target);
    const next = { ArrowRight: now + 1, ArrowLeft: now - 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose((next + names.length) % names.length);
  }
  select(Math.max(names.indexOf(first), 0));
  return [el("div", { role: "tablist", "aria-label": label, keydown }, buttons), panel];
}
