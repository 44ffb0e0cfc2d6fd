// Every torch release against every CUDA: for all the GPUs together, and then for each.

import { ask, changed, keepViewState, viewState } from "./api.js";
import { badge, card, el, fill, inWords, signOf, tabs, toneOf } from "./dom.js";
import { findingList, gpuNames } from "./findings.js";

const TOGETHER = "All together";
const WORDS = { ok: "works", limited: "works in part", impossible: "fails", excluded: "does not fit the rest of the request", unknown: "unknown" };
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function gridCard(answer, fields) {
  const names = answer.gpus.map((gpu) => gpu.name);
  async function show(name, holder) {
    const gpus = name === TOGETHER ? names : [name];
    // The processor may follow from a GPU that is left out here.
    const asked = gpus.length < names.length ? { ...fields, gpus, machine: answer.request.machine } : fields;
    const { torch, cuda, prefer, allow_limited, ...filters } = asked;
    fill(holder, el("p.waiting", {}, "Judging every build…"));
    try {
      draw(holder, await ask(`v1/grid?${changed("", filters)}`), answer, { ...asked, gpus });
    } catch (error) {
      fill(holder, el("p", {}, error.message));
    }
  }
  if (names.length > 1) {
    return card("Every torch build", tabs("GPUs", [TOGETHER, ...names], viewState("gpu"), show, (name) => keepViewState("gpu", name)));
  }
  const holder = el("div");
  show(TOGETHER, holder);
  return card(`Every torch build, on ${names[0]}`, holder);
}

// A build that only the Python or the packages rule out is no failure of the GPU's, and does not look like one.
function kindOf(cell) {
  const elsewhere = cell.obstacles.length > 0 && cell.obstacles.every((obstacle) => ["python", "packages"].includes(obstacle));
  return cell.status === "impossible" && elsewhere ? "excluded" : cell.status;
}

function draw(holder, grid, { plan, gpus }, fields) {
  if (!grid.cells.length) return fill(holder, el("p", {}, "No build is known for this system and these sources."));
  const cudas = [...grid.cuda].reverse();
  const detail = el("div.cell-detail", { "aria-live": "polite" }, el("p.hint", {}, "Choose a square to see why it works or fails."));
  const squares = grid.cells.map((cell) => {
    const square = { cell, key: `${cell.torch}-${cell.cuda}`, x: grid.torch.indexOf(cell.torch), y: cudas.indexOf(cell.cuda) };
    square.planned = cell.torch === plan?.torch && cell.cuda === plan?.cuda;
    const label = `torch ${cell.torch}, CUDA ${cell.cuda}: ${WORDS[kindOf(cell)] ?? cell.status}${square.planned ? " (the plan)" : ""}`;
    const attributes = { type: "button", tabindex: -1, title: label, "aria-label": label, click: () => choose(square) };
    square.button = el(`button.square.${toneOf(kindOf(cell))}${square.planned ? ".planned" : ""}`, attributes, signOf(kindOf(cell)));
    return square;
  });

  function mark(chosen) {
    for (const square of squares) {
      square.button.tabIndex = square === chosen ? 0 : -1;
      square.button.setAttribute("aria-pressed", square === chosen);
    }
    fill(detail, explain(chosen.cell, fields, gpus));
  }
  function choose(square) {
    mark(square);
    detail.scrollIntoView({ block: "nearest" });
    square.button.scrollIntoView({ block: "nearest", inline: "nearest" });
    square.button.focus({ preventScroll: true });
    keepViewState("cell", square.key);
  }
  function keydown(event) {
    const from = squares.find((square) => square.button === event.target);
    if (!from || !STEPS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = neighbour(squares, from, ...STEPS[event.key]);
    if (next) choose(next);
  }

  const at = new Map(squares.map((square) => [square.key, square.button]));
  const rows = cudas.map((cuda) =>
    el("tr", {}, el("th", { scope: "row" }, cuda), grid.torch.map((torch) => el("td", {}, at.get(`${torch}-${cuda}`)))),
  );
  const releases = grid.torch.map((torch) => el("th", { scope: "col" }, el("span", {}, torch)));
  const head = el("tr", {}, el("td.corner", {}, el("span", {}, "torch"), el("span", {}, "CUDA")), releases);
  const table = el("table.grid", { keydown, "aria-label": "CUDA by torch release; arrow keys move" }, el("thead", {}, head), el("tbody", {}, rows));
  const scroller = el("div.scroller", {}, table);
  fill(holder, legend(grid, plan), scroller, detail);

  const linked = squares.find((square) => square.key === viewState("cell"));
  const first = linked ?? squares.find((square) => square.planned) ?? squares.at(-1);
  if (linked) mark(linked);
  first.button.tabIndex = 0;
  const [inner, outer] = [first.button, scroller].map((element) => element.getBoundingClientRect());
  scroller.scrollTo(inner.left - outer.left - outer.width / 2, inner.top - outer.top - outer.height / 2);
}

// The grid is a ragged band, so a step goes to the nearest square on that side: every one can be reached.
function neighbour(squares, from, dx, dy) {
  const ahead = (square) => (square.x - from.x) * dx + (square.y - from.y) * dy;
  const aside = (square) => Math.abs((square.x - from.x) * dy + (square.y - from.y) * dx);
  const order = dx ? (a, b) => ahead(a) - ahead(b) || aside(a) - aside(b) : (a, b) => aside(a) - aside(b) || ahead(a) - ahead(b);
  return squares.filter((square) => ahead(square) > 0).sort(order)[0];
}

function legend(grid, plan) {
  const present = Object.keys(WORDS).filter((status) => grid.cells.some((cell) => kindOf(cell) === status));
  const key = (classes, sign, words) => el("li", {}, el(`span.square.${classes}`, { "aria-hidden": "true" }, sign), words);
  return el(
    "ul.legend",
    {},
    present.map((status) => key(toneOf(status), signOf(status), WORDS[status])),
    plan && key("planned", "", "the plan"),
    key("no-build", "", "no known build"),
  );
}

function outcome(cell, fields, all) {
  const gpus = gpuNames(fields.gpus);
  if (cell.status === "unknown") return `is not known to work on ${gpus}`;
  if (cell.status === "ok") return `works on ${gpus}`;
  const parts = {
    gpu: gpuNames(all.filter((gpu) => cell.capabilities.includes(gpu.capability)).map((gpu) => gpu.name)),
    driver: `driver ${fields.driver}`,
    python: `Python ${fields.python}`,
    packages: "your packages",
  };
  const named = cell.obstacles.map((obstacle) => parts[obstacle]).filter(Boolean);
  const verb = cell.status === "limited" ? "works only in part" : "does not work";
  return named.length ? `${verb} with ${inWords(named)}` : verb;
}

function explain(cell, fields, gpus) {
  const href = `?${changed("", { ...fields, torch: cell.torch, cuda: cell.cuda })}`;
  const errors = cell.findings.filter((finding) => finding.severity === "error");
  // The build's own faults come first. Where no Python was asked for, one that does not fit only follows from the rest.
  const late = (finding) => (!fields.python && finding.code === "no_such_build" ? 2 : Number((finding.package ?? "torch") !== "torch"));
  const grave = cell.status === "impossible" && errors.length ? errors.sort((a, b) => late(a) - late(b)) : cell.findings;
  const [first, rest] = [grave.slice(0, 2), grave.slice(2)];
  return [
    el(
      "h4",
      {},
      badge(kindOf(cell)),
      el("span", {}, `torch ${cell.torch} with CUDA ${cell.cuda} (${cell.source}) ${outcome(cell, fields, gpus)}`),
      cell.status !== "impossible" && el("a.chip", { href }, "Plan with this build"),
    ),
    cell.packages.length > 0 && el("p", {}, `With ${inWords(cell.packages)}.`),
    cell.obstacles.join() === "packages" && el("p", {}, "No releases of them go with this build. Those that come nearest have these faults:"),
    first.length > 0 && findingList(first),
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), findingList(rest)),
  ];
}
