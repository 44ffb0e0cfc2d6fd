// What workers found of a plan, and the command that has them try it.

import { prose } from "./advice.js";
import { IN_URL, ask } from "./api.js";
import { card, el, fill, inWords, listing, marked, table } from "./dom.js";
import { WAYS } from "./findings.js";

const DEFAULTS = { os: "linux", machine: "x86_64", installer: "pip", prefer: "newest", needs: ["eager", "jit"] };
const VERDICTS = { verified: "verified on a GPU", built: "built, not run", queued: "waiting" };
const REFRESH_MS = 5000;

// Kept only while this page is open.
let token = "";

function read(path) {
  return ask(path, token ? { headers: { Authorization: `Bearer ${token}` } } : {});
}

// Double quotes work in every shell, for text that none of them expands.
function quoted(word) {
  if (/^\w[\w.:/+-]*$/.test(word)) return word;
  return /["$`\\!%]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

function verifyCommand(request) {
  const flags = Object.entries(request).flatMap(([field, values]) => {
    const flag = `--${(IN_URL[field] ?? field).replaceAll("_", "-")}`;
    const given = [values].flat().filter((value) => value && ![DEFAULTS[field]].flat().includes(value));
    return given.map((value) => (value === true ? flag : `${flag} ${quoted(value)}`));
  });
  const server = new URL(".", location).href.replace(/\/$/, "");
  return ["cudaplan verify --server", quoted(server), ...flags].join(" ");
}

function coverage(proof, { request, plan }) {
  if (proof.verdict === "built") return "It was installed, but nothing ran on a GPU.";
  if (proof.verdict !== "verified") return null;
  // The ways are torch's, so they stand for it.
  const ran = [...proof.ways, ...proof.packages.filter((one) => one.ran).map((one) => one.name)].filter((name) => name !== "torch");
  const left = [...request.needs, ...plan.components.map((one) => one.name)].filter((name) => name !== "torch" && !ran.includes(name));
  const listed = (names) => inWords(names.map((name) => WAYS[name] ?? name));
  return [ran.length > 0 && `Ran: ${listed(ran)}. `, left.length > 0 && el("strong", {}, `Not run: ${listed(left)}.`)];
}

async function summaryOf(proof) {
  const { jobs } = await read(`v1/verifications/${encodeURIComponent(proof.id)}`);
  return prose(jobs.find((job) => job.capability === proof.capability)?.summary ?? "");
}

async function row(proof, answer) {
  const word = proof.verdict ?? proof.state;
  const elsewhere = !answer.gpus.some((gpu) => gpu.capability === proof.capability);
  return [
    marked(word, VERDICTS[word]),
    [proof.capability, elsewhere && el("small", {}, " (not one of yours)")],
    proof.gpu ? [proof.gpu, proof.driver && `, driver ${proof.driver}`] : proof.verdict ? "no GPU" : "–",
    el("a", { href: `v1/verifications/${encodeURIComponent(proof.id)}` }, proof.date.slice(0, 10)),
    coverage(proof, answer) ?? (await summaryOf(proof).catch((error) => error.message)),
  ];
}

function tokenForm(retry) {
  const input = el("input", { type: "password", required: "", pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  function submit(event) {
    event.preventDefault();
    token = input.value.trim();
    retry();
  }
  const words = token ? "That token was refused." : "This server shows them only to those who have a token.";
  return el("form.token", { submit }, el("p", {}, words), el("label.field", {}, "Token", input), el("button", {}, "Show them"));
}

export function proofsCard(answer) {
  const holder = el("div", {}, el("p.waiting", {}, "Looking them up…"));
  let timer;
  async function load() {
    clearTimeout(timer);
    try {
      const { verifications } = await read(`v1/verifications?plan=${encodeURIComponent(answer.plan.id)}&limit=20`);
      const rows = await Promise.all(verifications.map((proof) => row(proof, answer)));
      const none = "None yet: this plan follows from the facts, and has not been tried on this server.";
      const fresh = rows.length ? table(["Result", "Capability", "Ran on", "Date", "Details"], rows, 4) : el("p", {}, none);
      // Drawing the same again would take the focus away.
      if (fresh.textContent !== holder.textContent) fill(holder, fresh);
      if (verifications.some((proof) => ["queued", "running"].includes(proof.state))) timer = setTimeout(() => holder.isConnected && load(), REFRESH_MS);
    } catch (error) {
      fill(holder, [401, 403].includes(error.status) ? tokenForm(load) : el("p", {}, `They could not be read. ${error.message}`));
    }
  }
  load();
  const request = { ...answer.plan.request, allow_limited: answer.status === "limited" };
  return card(
    "Verifications",
    holder,
    listing(verifyCommand(request), "Have a worker of this server install and run this very plan"),
    el(
      "p.hint",
      {},
      prose("Unless you started this server on your own machine, ask whoever runs it for a token, and put that in `CUDAPLAN_JOBS__TOKEN`. "),
      el("button", { type: "button", click: load }, "Look again"),
    ),
  );
}
