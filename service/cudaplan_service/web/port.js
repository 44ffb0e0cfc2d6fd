// A project's files go in, and the smallest change comes back as a diff. They are not put into the address.

import { prose } from "./advice.js";
import { changed, only, post } from "./api.js";
import { announce, card, el, fill, inWords, listing, tabs } from "./dom.js";
import { acceptFiles } from "./files.js";
import { figures, findingList, gpuNames, notJudged, problem, shellCommands, verdict } from "./findings.js";
import { suggestions } from "./plan.js";

const FIELDS = ["gpus", "torch", "cuda", "nvcc", "driver", "python", "glibc", "os", "machine", "sources", "needs", "allow_limited", "as_of"];
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };

const zone = document.getElementById("project");
const area = zone.querySelector("textarea");
// The text area shows the first. It would turn CRLF into LF, so it is read only when it is edited.
let files = [];

export function watchProject(failed, edited) {
  function show() {
    const remove = (file) => () => {
      files = files.filter((other) => other !== file);
      show();
      area.focus();
      area.form.requestSubmit();
    };
    const chip = (file) => el("button.chip", { type: "button", "aria-label": `Remove ${file.name}`, click: remove(file) }, `${file.name} ✕`);
    area.value = files[0]?.text ?? "";
    fill(zone.querySelector(".chips"), files.filter((file) => file.name).map(chip));
  }
  area.addEventListener("input", () => {
    files[0] = { name: files[0]?.name ?? "", text: area.value };
    edited();
  });
  acceptFiles(zone, { exact: true, failed }, (added) => {
    files = [...files.filter((file) => file.name && !added.some((other) => other.name === file.name)), ...added];
    show();
    area.form.requestSubmit();
  });
}

export async function showPort({ fields, understood }, holder) {
  const project = files.filter((file) => file.name || file.text.trim());
  if (!project.length) {
    const words = "You get the smallest change with which the project runs on these GPUs, as a diff. The file is not stored or run.";
    return fill(holder, el("p.hint", {}, words));
  }
  const asked = only({ ...fields, torch: fields.torch === "none" ? null : fields.torch }, FIELDS);
  let ported;
  try {
    ported = await post("v1/port", { ...asked, project });
  } catch (error) {
    return fill(holder, problem(error, error.field === "gpus" && suggestions(error, changed("", fields), "#port")));
  }
  const { plan } = ported;
  const unused = [...understood.packages, ...understood.extension_packages, ...understood.conda_packages];
  const title = headline(ported, gpuNames(understood.gpus));
  fill(
    holder,
    verdict(
      ported.status,
      title,
      null,
      notJudged(ported.findings),
      unused.length > 0 && el("p.hint", {}, `Packages come from the file, so the request's ${inWords(unused)} played no part.`),
      plan && figures({ torch: plan.torch, CUDA: plan.cuda, Python: plan.python, "Arch list": plan.arch_list, System: `${plan.os} ${plan.machine}` }),
    ),
    ported.changed && card("The change", edits(ported.files.filter((file) => file.changed))),
    el(
      "div.pair",
      {},
      ported.changes.length > 0 && card("Why", reasons(ported.changes)),
      ported.findings.length > 0 && card(ported.status === "ok" ? "Good to know" : "What stands in the way", findingList(ported.findings)),
    ),
    ported.commands.length > 0 && card("Install", shellCommands({ ...ported, shell: plan.shell })),
  );
  announce(title);
  holder.firstChild.scrollIntoView({ block: "nearest" });
}

function headline({ status, changed, changes }, gpus) {
  const edit = changed ? `With ${changes.length === 1 ? "this change" : `these ${changes.length} changes`}, it` : "As it is, it";
  if (status === "ok") return `${edit} fits ${gpus}`;
  if (status === "limited") return `${edit} fits ${gpus} only in part`;
  return status === "impossible" ? `No change was found that makes it run on ${gpus}` : `${edit} is not known to fit ${gpus}`;
}

function edits(edited) {
  const diff = edited.map((file) => file.diff).join("");
  const colour = (line, place) => el(`span.${place < 2 ? "hunk" : (LINE_KINDS[line[0]] ?? "same")}`, {}, line);
  const shown = () => edited.map((file) => file.diff.split(/(?<=\n)/).map(colour));
  function show(name, holder) {
    const file = edited.find((one) => one.name === name);
    if (file) fill(holder, listing(file.text, "The edited file", { file: file.name }));
    else fill(holder, listing(diff, "For git apply", { file: "cudaplan.diff", shown: shown() }));
  }
  return tabs("Results", ["Diff", ...edited.map((file) => file.name)], "Diff", show, () => {});
}

function reasons(changes) {
  const entry = ({ before, after }) => el("p", {}, before && el("del", {}, before), before && after && " → ", after && el("ins", {}, after));
  const item = (why) => el("li", {}, changes.filter((change) => change.why === why).map(entry), el("p.hint", {}, prose(why)));
  return el("ul.changes", {}, [...new Set(changes.map((change) => change.why))].map(item));
}
