// Completes the name under the cursor: a GPU, a package or a keyword.

import { ask } from "./api.js";
import { el, fill } from "./dom.js";

const MOST = 8;
const LONGEST_NAME = 6;
const BEFORE_A_VERSION = /\b(?:(?:py)?torch\w*|cuda|nvcc|toolkit|driver|python|glibc|ubuntu|debian|centos|rhel|windows)[\s:]*$/i;

function words(text) {
  return text.toLowerCase().replace(/\b(rtx|gtx)(?=\d)/g, "$1 ").replace(/(\d{3})ti\b/g, "$1 ti").match(/[a-z0-9]+/g) ?? [];
}

// Only the last word may be unfinished.
function matching(entries, text) {
  const typed = words(text);
  if (typed.join("").length < 2) return [];
  const last = typed.at(-1);
  const fits = (entry) => typed.slice(0, -1).every((word) => entry.words.includes(word)) && entry.words.some((own) => own.startsWith(last));
  const whole = (entry) => entry.words.includes(last);
  const leads = (entry) => words(entry.text)[0].startsWith(typed[0]);
  return entries
    .filter(fits)
    .sort((a, b) => whole(b) - whole(a) || leads(b) - leads(a) || words(a.text).length - words(b.text).length || a.text.length - b.text.length)
    .slice(0, MOST);
}

// The longest run of words before the cursor that begins a name, and the names that it begins.
function search(entries, text, cursor) {
  const before = text.slice(0, cursor);
  const phrase = before.match(/[^,;+&]*$/);
  if (/\s$/.test(before)) return { offered: [] };
  for (const word of [...phrase[0].matchAll(/\S+/g)].slice(-LONGEST_NAME)) {
    const start = phrase.index + word.index;
    const isVersion = /^\d+\.|[<>=]/.test(word[0]) || (/^r?\d{1,3}$/i.test(word[0]) && BEFORE_A_VERSION.test(before.slice(0, start)));
    const offered = isVersion ? [] : matching(entries, before.slice(start));
    if (offered.length) return { start, offered };
  }
  return { offered: [] };
}

// The rest of the word under the cursor goes too, with the words after it that the name repeats.
function endOf(text, cursor, entry) {
  let end = cursor + text.slice(cursor).match(/^[\w.-]*/)[0].length;
  for (let next; (next = text.slice(end).match(/^ +([\w-]+)/)) && entry.words.includes(next[1].toLowerCase()); ) end += next[0].length;
  return end;
}

export function complete(input, list) {
  let entries = null;
  let found = { offered: [] };
  let active = -1;
  let wanted = false;

  function show(next, place = -1) {
    [found, active] = [next, place];
    const option = (entry, n) =>
      el(
        "li",
        { role: "option", id: `completion-${n}`, "aria-selected": n === active, click: () => take(entry) },
        el("span", {}, entry.text),
        el("small", {}, entry.about),
      );
    fill(list, found.offered.map(option));
    list.hidden = !found.offered.length;
    list.children[Math.max(active, 0)]?.scrollIntoView({ block: "nearest", inline: "nearest" });
    input.setAttribute("aria-expanded", !list.hidden);
    if (active < 0) input.removeAttribute("aria-activedescendant");
    else input.setAttribute("aria-activedescendant", `completion-${active}`);
  }

  function close() {
    wanted = false;
    show({ offered: [] });
  }

  function take(entry) {
    const { start, cursor } = found;
    // Without a comma, two names in a row could read as a third.
    const head = input.value.slice(0, start).replace(/(?<!\b(?:on|and|or|for|with|my|an?|\d*x))(?<=[\w*\])]) +$/i, ", ");
    input.setRangeText(head + entry.text, 0, endOf(input.value, cursor, entry), "end");
    input.dispatchEvent(new Event("input", { bubbles: true }));
    close();
  }

  async function offer() {
    wanted = true;
    entries ??= ask("page/words").then((answer) => answer.words.map((entry) => ({ ...entry, words: words(entry.names) })));
    try {
      const known = await entries;
      if (wanted) show({ ...search(known, input.value, input.selectionStart), cursor: input.selectionStart });
    } catch {
      // The box works without completion, and the next key tries again.
      entries = null;
    }
  }

  input.addEventListener("input", offer);
  input.addEventListener("blur", close);
  input.form.addEventListener("submit", close);
  // The box keeps the focus, or the list would close before the click lands.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  input.addEventListener("keydown", (event) => {
    const sideways = active >= 0 && { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key] ?? sideways;
    const count = found.offered.length;
    if (event.isComposing) return;
    if (step && !count) offer();
    else if (step) show(found, active < 0 && step < 0 ? count - 1 : (active + step + count) % count);
    else if (event.key === "Enter" && active >= 0) take(found.offered[active]);
    else if (event.key === "Escape" && count) close();
    else return;
    event.preventDefault();
  });
}
