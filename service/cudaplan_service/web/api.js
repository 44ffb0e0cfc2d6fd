// The server's routes, and the part of the page's address that says what is shown.

export const IN_URL = {
  gpus: "gpu",
  sources: "source",
  needs: "need",
  packages: "package",
  extension_packages: "extension_package",
  conda_packages: "conda_package",
  channels: "channel",
};
const PLAIN = ["q", "torch", "cuda", "nvcc", "driver", "python", "glibc", "os", "machine", "installer", "prefer", "allow_limited", "as_of", "name"];

// Throws an Error with a message for the user, and the problem's `candidates` and `status`.
export async function ask(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { signal: AbortSignal.timeout(60_000), ...options });
  } catch {
    throw new Error("The server did not answer. Try again in a moment.");
  }
  const type = response.headers.get("Content-Type") ?? "";
  if (response.ok && type.includes("json")) return response.json();
  if (response.ok && type.startsWith("text/plain")) return response.text();
  const problem = type.includes("json") ? await response.json() : {};
  const message = problem.detail ?? `The server answered ${response.status} ${response.statusText}.`;
  throw Object.assign(new Error(message), { status: response.status, candidates: problem.candidates, field: problem.field });
}

export function post(path, body) {
  return ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

// Mail and chat programs add parameters of their own to a shared link.
export function requestInAddress() {
  const known = [...PLAIN, ...Object.values(IN_URL)];
  return new URLSearchParams([...new URLSearchParams(location.search)].filter(([name, value]) => value && known.includes(name)));
}

// A copy of `parameters`, with these fields of a request replaced.
export function changed(parameters, fields) {
  const copy = new URLSearchParams(parameters);
  for (const [field, value] of Object.entries(fields)) {
    const name = IN_URL[field] ?? field;
    copy.delete(name);
    for (const item of [value].flat().filter(Boolean)) copy.append(name, item);
  }
  return copy;
}

export function only(fields, names) {
  return Object.fromEntries(Object.entries(fields).filter(([name]) => names.includes(name)));
}

export function viewState(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name);
}

export function keepViewState(name, value) {
  const state = new URLSearchParams(location.hash.slice(1));
  state.set(name, value);
  history.replaceState(null, "", `#${state}`);
}
