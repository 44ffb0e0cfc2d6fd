// A finding's source, as the facts abbreviate it, written out and linked.

import { el } from "./dom.js";

// The short names of the table "Sources" in the facts' README.
const NAMES = {
  "release-notes": "NVIDIA's CUDA release notes",
  "compat-guide": "NVIDIA's CUDA compatibility guide",
  "prog-guide": "NVIDIA's CUDA programming guide",
  "arch-matrix": "NVIDIA's matrix of drivers and architectures",
  "driver-changelog": "NVIDIA's driver changelog",
  "driver-redist": "NVIDIA's list of driver releases",
  "supported-gpus": "NVIDIA's list of supported GPUs",
  "cuda-gpus": "NVIDIA's list of CUDA GPUs",
  "ogkm-names": "NVIDIA's open kernel modules",
  "ogkm-later": "NVIDIA's open kernel modules",
  ogkm: "NVIDIA's open kernel modules",
  host_config: "the toolkit's own compiler check",
  max_gcc: "newest gcc",
  min_gcc: "oldest gcc",
  max_msvc: "newest MSVC",
  "user-file": "a public file by an unknown author",
};
const SHORT_NAME = new RegExp(`(?<![\\w/-])(?:${Object.keys(NAMES).join("|")})(?![\\w/-])`, "g");
const ON_GITHUB = /(?<![\w./-])([\w-]+\/[\w.-]+(?:#\d+|:[\w./-]+@[0-9a-f]{7,40}))/;

function link(reference) {
  const [, repository, thread, path, commit] = reference.match(/^([^#:]+)(?:#(\d+)|:(.+)@(.+))$/);
  const href = `https://github.com/${repository}/${thread ? `issues/${thread}` : `blob/${commit}/${path}`}`;
  return el("a", { href }, thread ? reference : `${path.split("/").at(-1)} in ${repository}`);
}

export function readableSource(source) {
  return source.split(ON_GITHUB).map((part, place) => (place % 2 ? link(part) : part.replace(SHORT_NAME, (name) => NAMES[name])));
}
