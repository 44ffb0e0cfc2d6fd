// The request is one state. The box holds all that free text can say, "More options" holds the rest,
// and the switches show what those two mean and edit them. The server does the reading and the writing.

import { LABELS } from "./advice.js";
import { IN_URL, ask, changed } from "./api.js";
import { announce, el, fill } from "./dom.js";

const EXAMPLES = {
  packages: "transformers, timm>=1.0",
  extension_packages: "apex, name @ git+https://…",
  conda_packages: "ffmpeg=6.1",
  channels: "bioconda",
  sources: "pypi, pytorch-index",
  name: "my-project",
  as_of: "2024-06-30",
};
const BETWEEN_ITEMS = /,(?!\s*[<>=!~])(?![^[]*\])/;

const [form, box, more, opener, hint] = ["ask", "query", "more", "show-more", "hint"].map((id) => document.getElementById(id));
const switches = [...form.querySelectorAll(".options :is([type=radio], [type=checkbox])")];
const fieldOf = (parameter) => Object.keys(IN_URL).find((field) => IN_URL[field] === parameter) ?? parameter;

export function spell(parameters) {
  return ask(`page/request?${parameters}`);
}

export function parametersOf(spelling) {
  return changed("", { q: spelling.query, ...spelling.rest });
}

export function parametersInForm() {
  const value = (input) => {
    if (input.type === "checkbox") return input.checked;
    return input.name in IN_URL ? input.value.split(BETWEEN_ITEMS).map((item) => item.trim()) : input.value.trim();
  };
  const rest = [...more.querySelectorAll("input")].map((input) => [input.name, value(input)]);
  return changed("", { q: box.value.trim(), ...Object.fromEntries(rest) });
}

export function say(text) {
  hint.textContent = text;
}

function addInput(field) {
  const attributes = { name: field, type: "text", placeholder: EXAMPLES[field] && `e.g. ${EXAMPLES[field]}`, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const label =
    field === "allow_limited"
      ? el("label.tick", {}, el("input", { name: field, type: "checkbox" }), LABELS[field])
      : el("label.field", {}, LABELS[field] ?? field, el("input", attributes));
  more.append(label);
}

function openMore(open) {
  more.hidden = !open;
  opener.setAttribute("aria-expanded", open);
}

// Every parameter gets an input, even one of a link that could not be read, so none is hidden or lost.
export function showParameters(parameters) {
  const text = parameters.get("q") ?? "";
  if (box.value.trim() !== text) box.value = text;
  const given = [...new Set(parameters.keys())].filter((name) => name !== "q").map(fieldOf);
  for (const input of more.querySelectorAll("input")) if (!(input.name in LABELS)) input.parentElement.remove();
  for (const field of given) if (!(field in LABELS)) addInput(field);
  for (const input of more.querySelectorAll("input")) {
    const values = parameters.getAll(IN_URL[input.name] ?? input.name);
    if (input.type === "checkbox") input.checked = values.some((value) => !["false", "0"].includes(value));
    else input.value = values.join(", ");
  }
  fill(opener, "More options", given.length > 0 && ` (${given.length} set)`);
  if (given.length) openMore(true);
}

export function showSwitches(understood) {
  for (const input of switches) input.checked = [understood[input.name]].flat().includes(input.value);
}

function changeOf({ name, value }, on, fields) {
  if (name === "os") return { os: value, glibc: value === "linux" && fields.glibc };
  if (name === "installer") return { installer: on && value };
  const needs = (fields.needs ?? []).filter((need) => need !== value);
  // Both needs are torch's.
  return on ? { needs: [...needs, value], torch: fields.torch !== "none" && fields.torch } : { needs };
}

// `go(parameters)` shows a request, and `edited()` hears that the form no longer is what is shown.
export function watchRequest(go, edited) {
  let [timer, switching] = [null, Promise.resolve()];

  async function flip(input, on) {
    let before;
    try {
      before = await spell(parametersInForm());
    } catch {
      input.checked = !on;
      return go(parametersInForm());
    }
    const parameters = changed("", { ...before.fields, ...changeOf(input, on, before.fields) });
    const after = await spell(changed(parameters, { like: before.query })).catch(() => null);
    if (after) await go(parametersOf(after));
    else showSwitches(before.understood);
    if (![(after ?? before).understood[input.name]].flat().includes(input.value) === on) {
      say(`“${input.parentElement.textContent}” stays as it was: the rest of the request needs that.`);
      announce(hint.textContent);
    }
  }

  async function follow() {
    const asked = String(parametersInForm());
    // Text that is half typed cannot be read yet; Enter says why.
    const spelling = await spell(asked).catch(() => null);
    if (spelling && asked === String(parametersInForm())) showSwitches(spelling.understood);
  }

  Object.keys(LABELS).forEach(addInput);
  opener.addEventListener("click", () => openMore(more.hidden));
  for (const input of switches) {
    input.addEventListener("change", () => {
      const on = input.checked;
      clearTimeout(timer);
      switching = switching.then(() => flip(input, on));
    });
  }
  for (const part of [box, more]) {
    part.addEventListener("input", () => {
      edited();
      clearTimeout(timer);
      timer = setTimeout(follow, 200);
    });
  }
  more.addEventListener("change", ({ target }) => target.type === "checkbox" && go(parametersInForm()));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    clearTimeout(timer);
    switching = switching.then(() => go(parametersInForm()));
  });
}
