// The address decides what is shown, so every answer can be shared, and Back works.

import { requestInAddress, viewState } from "./api.js";
import { complete } from "./completion.js";
import { packed, showDiagnosis, unpacked } from "./diagnosis.js";
import { el, fill } from "./dom.js";
import { acceptFiles } from "./files.js";
import { problem } from "./findings.js";
import { showPackage } from "./packages.js";
import { showPlan, suggestions } from "./plan.js";
import { showPort, watchProject } from "./port.js";
import { parametersInForm, parametersOf, say, showParameters, showSwitches, spell, watchRequest } from "./request.js";

const VIEWS = {
  plan: {
    question: "What runs on your GPUs?",
    example: "V100, driver 535, vllm",
    hint: "GPUs, packages and versions, in any order",
    button: "Plan",
    show: showPlanOrExamples,
  },
  package: {
    question: "Which releases run on your GPUs?",
    example: "V100, driver 535",
    hint: "GPUs, and the driver or Python if they are decided",
    button: "Check",
    show: showPackage,
  },
  port: {
    question: "Port a project to your GPUs",
    example: "H100, driver 550",
    hint: "The GPUs that it must run on, and their driver",
    show: showPort,
  },
};
const byId = (id) => document.getElementById(id);
const [query, paste, machine, answer] = ["query", "paste", "machine", "answer"].map(byId);
const currentView = () => ["diagnose", "port", "package"].find((name) => viewState(name) !== null) ?? "plan";

// Each answer gets a holder of its own, so a slow one cannot replace a later one.
function freshHolder() {
  const holder = el("div.stack", {}, el("p.waiting", {}, "Working it out…"));
  fill(answer, holder);
  return holder;
}

function showProblem(error) {
  fill(freshHolder(), problem(error));
}

function route() {
  const name = currentView();
  for (const part of document.querySelectorAll("[data-views]")) part.hidden = !part.dataset.views.split(" ").includes(name);
  for (const link of document.querySelectorAll("nav [id]")) link.setAttribute("aria-current", link.id === `to-${name}` && "page");
  byId("examples").hidden = true;
  return name === "diagnose" ? routeDiagnosis() : routeRequest(VIEWS[name]);
}

async function routeRequest(view) {
  const [parameters, holder] = [requestInAddress(), freshHolder()];
  byId("question").textContent = view.question;
  byId("submit").textContent = view.button ?? "";
  query.placeholder = view.example;
  say(view.hint);
  showParameters(parameters);
  const shown = String(parametersInForm());
  if (!String(parameters) && !location.hash.includes("=")) query.focus();
  let spelling;
  try {
    spelling = await spell(parameters);
  } catch (error) {
    return fill(holder, problem(error, suggestions(error, parameters)));
  }
  if (!holder.isConnected) return;
  const written = parametersOf(spelling);
  history.replaceState(null, "", addressOf(written, location.hash));
  if (shown === String(parametersInForm())) {
    showParameters(written);
    showSwitches(spelling.understood);
  }
  document.title = spelling.query ? `${spelling.query} · cudaplan` : "cudaplan";
  // Not awaited: the next change to the request need not wait for this answer.
  view.show(spelling, holder);
}

function showPlanOrExamples(spelling, holder) {
  const onlySwitches = Object.keys(spelling.fields).every((field) => ["os", "needs", "installer"].includes(field));
  byId("examples").hidden = !onlySwitches;
  return onlySwitches ? fill(holder) : showPlan(spelling, holder);
}

async function routeDiagnosis() {
  document.title = "Diagnose · cudaplan";
  if (!viewState("diagnose")) {
    fill(answer);
    return paste.focus();
  }
  const holder = freshHolder();
  machine.value = viewState("machine") ?? "";
  try {
    paste.value = await unpacked(viewState("diagnose"));
  } catch {
    return fill(holder, problem(new Error("The text in this link is cut short or too long. Paste it again.")));
  }
  return showDiagnosis(paste.value, machine.value, holder);
}

function addressOf(parameters, hash) {
  return location.pathname + (String(parameters) ? `?${parameters}` : "") + hash;
}

function remember(address) {
  if (new URL(address, location).href !== location.href) history.pushState(null, "", address);
}

function go(parameters) {
  remember(addressOf(parameters, currentView() === "plan" ? "" : location.hash));
  return route();
}

function markStale(how) {
  if (!answer.querySelector(".verdict")) return;
  answer.firstChild.classList.add("stale");
  say(`The answer below is out of date. ${how} to update it.`);
}

// Links within an answer are followed in place: a reload would lose a pasted project.
answer.addEventListener("click", (event) => {
  const link = event.target.closest('a:is([href^="?"], [href^="#"])');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  remember(link.href);
  answer.focus({ preventScroll: true });
  scrollTo(0, 0);
  route();
});

byId("explain").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [text, said] = [paste.value, machine.value.trim()];
  remember(`#${new URLSearchParams({ diagnose: await packed(text), ...(said && { machine: said }) })}`);
  showDiagnosis(text, said, freshHolder());
});

acceptFiles(byId("explain"), { exact: false, failed: showProblem }, (files) => {
  paste.value = [paste.value, ...files.map((file) => file.text)].filter(Boolean).join("\n\n");
  paste.form.requestSubmit();
});
// What was typed and not yet sent goes along to the next view.
byId("to-plan").parentElement.addEventListener("click", ({ target }) => {
  if (target.id && currentView() !== "diagnose") history.replaceState(null, "", addressOf(parametersInForm(), location.hash));
});
watchRequest(go, () => markStale("Press Enter"));
watchProject(showProblem, () => markStale("Choose Port"));
complete(query, byId("completions"));
addEventListener("popstate", route);
route();
