// Files that are dropped on a part of the page, or chosen with its button.

const LARGEST = 12 * 2 ** 20;
const BY_MARK = { "255,254": "utf-16le", "254,255": "utf-16be" };

// An exact text keeps UTF-8's byte-order mark and loses no byte, so that a diff of it applies to the file.
async function read(file, exact) {
  if (file.size > LARGEST) throw new Error(`${file.name} is over ${LARGEST / 2 ** 20} MiB.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = BY_MARK[bytes.slice(0, 2)] ?? "utf-8";
  try {
    return { name: file.name, text: new TextDecoder(encoding, { fatal: exact, ignoreBOM: exact && encoding === "utf-8" }).decode(bytes) };
  } catch {
    throw new Error(`${file.name} is not UTF-8 or UTF-16 text. Save it as UTF-8, or paste its text.`);
  }
}

export function acceptFiles(zone, { exact, failed }, take) {
  const chooser = zone.querySelector("[type=file]");
  const load = (files) => files.length > 0 && Promise.all([...files].map((file) => read(file, exact))).then(take, failed);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  zone.querySelector(".choose").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", () => {
    load(chooser.files);
    chooser.value = "";
  });
  // The whole page takes the drop: beside the box, the browser would open the file in the page's place.
  addEventListener("dragover", (event) => {
    if (!zone.offsetParent || !hasFiles(event)) return;
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("drop", (event) => {
    if (!zone.offsetParent || !hasFiles(event)) return;
    event.preventDefault();
    zone.classList.remove("over");
    load(event.dataTransfer.files);
  });
}
