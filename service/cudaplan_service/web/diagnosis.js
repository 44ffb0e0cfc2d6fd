// The answer to a pasted error. Its link holds the text after the `#`, which browsers send to no server.

import { command, prose } from "./advice.js";
import { post } from "./api.js";
import { announce, card, el, fill, listing } from "./dom.js";
import { SHELLS, figures, findingList, linkButton, planLabel, problem, shellCommands, supportTable, verdict } from "./findings.js";

const LONGEST_LINKED_TEXT = 4 * 1024 * 1024;

export async function packed(text) {
  const stream = new Blob([text]).stream().pipeThrough(new CompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

export async function unpacked(link) {
  const bytes = Uint8Array.from(atob(link.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    text += part.value;
    if (text.length > LONGEST_LINKED_TEXT) throw new RangeError("too long");
  }
  return text;
}

export async function showDiagnosis(text, query, holder) {
  let found;
  try {
    found = await post("v1/diagnose", { text, query: query || null });
  } catch (error) {
    fill(holder, problem(error));
    return;
  }
  const { stack, fix, plan } = found;
  const read = figures({
    "At fault": found.culprit && `${found.culprit}${found.confirmed ? "" : "?"}`,
    torch: stack.torch && stack.torch + (stack.cpu_only ? " (CPU only)" : ""),
    "torch's CUDA": stack.cuda,
    nvcc: stack.nvcc,
    Driver: stack.driver,
    Python: stack.python,
    "Arch list": stack.arch_list,
    Compiler: stack.compiler,
    System: stack.os,
  });
  const assumed = Object.entries(stack.assumed ?? {}).map(([name, why]) => el("li", {}, el("strong", {}, `${name}: `), prose(why)));
  const quote = (line) => el("li", {}, el("small", {}, `Line ${line.line}: ${line.shows}`), el("code", {}, line.text));
  const findings = found.findings.map((finding) => (finding.fix === fix?.summary ? { ...finding, fix: null } : finding));
  const gap = (missing) => el("li", {}, el("small", {}, prose(`${missing.fact}: ${missing.why}`)), command(missing.command));
  const likely = found.verdict === "fault" && !found.confirmed;
  const standing = found.verdict === "fault" && el(`span.standing.${likely ? "likely" : "bad"}`, {}, likely ? "Likely cause, not confirmed" : "Confirmed cause");
  const surer = found.missing.length > 0 && card("To be surer, add the output of these", el("ul.quotes", {}, found.missing.map(gap)));
  fill(
    holder,
    verdict(
      likely ? "likely" : found.verdict,
      [standing, el("span.summary", {}, prose(found.summary))],
      linkButton(),
      read,
      stack.gpus.length > 0 && supportTable(stack.gpus),
      assumed.length > 0 && el("details", {}, el("summary", {}, "What was assumed"), el("ul.plain-list", {}, assumed)),
    ),
    likely && surer,
    fix &&
      card(
        likely ? "Fix, if that is the cause" : "Fix",
        el("p", {}, prose(fix.summary)),
        fix.lines.length > 0 && listing(fix.lines.join("\n"), SHELLS[fix.syntax] ?? fix.syntax),
      ),
    el(
      "div.pair",
      {},
      findings.length > 0 && card("Findings", findingList(findings, likely && findings[0])),
      found.evidence.length > 0 && card("What shows it", el("ul.quotes", {}, found.evidence.map(quote))),
    ),
    !likely && surer,
    plan && card("An environment that works", el("p", {}, `${planLabel(plan)}, Python ${plan.python ?? "unknown"}`), shellCommands(plan)),
  );
  announce(found.summary);
  holder.querySelector("header").scrollIntoView({ block: "nearest" });
}
