// All that comes from the server becomes text nodes. The page's policy forbids any other way.

const OUTPUT_MAX_CHARACTERS = 32_000;
const OUTPUT_MAX_PIECES = 1000;
const OUTPUT_INTERVAL_MS = 60;

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]/gu;

/** Spells out what would hide or reorder someone else's words. */
export const visible = (text) =>
  text.replace(INVISIBLE, (character) => {
    const digits = character.codePointAt(0).toString(16);
    return digits.length > 4 ? `\\U${digits.padStart(8, "0")}` : `\\u${digits.padStart(4, "0")}`;
  });

/** A child that is not a node becomes text. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.map((child) => (child instanceof Node ? child : visible(`${child}`))));
  return node;
}

export const cell = (className, ...children) => element("td", className, ...children);

export function button(label, action) {
  const node = element("button", "", label);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

/** Hides it if there is no text. */
export function notify(id, text) {
  byId(id).textContent = visible(text ?? "");
  byId(id).hidden = !text;
}

const drawn = new Map();

/** Redraws only on a change, so that a selection or the focus survives a refresh. */
export function draw(id, data, toNodes) {
  const fingerprint = JSON.stringify(data);
  if (drawn.get(id) !== fingerprint) byId(id).replaceChildren(...toNodes(data));
  drawn.set(id, fingerprint);
}

export function drawTable(id, items, headings, toCells, ifEmpty) {
  const row = (cells) => element("tr", "", ...cells);
  draw(id, items, () =>
    items.length
      ? [row(headings.map((heading) => element("th", "", heading))), ...items.map(toCells).map(row)]
      : [element("caption", "empty", ifEmpty)],
  );
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

const output = { pieces: [], characters: 0, wasCut: false, timer: 0 };

export function showOutput() {
  const box = byId("output");
  const wasAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
  const gap = output.wasCut ? [{ kind: "quiet", text: "[…]\n" }] : [];
  // A job's output is shown as it is, in a box of its own.
  box.replaceChildren(
    ...[...gap, ...output.pieces].map(({ kind, text }) => element("span", kind, new Text(text))),
  );
  if (wasAtEnd) box.scrollTop = box.scrollHeight;
  clearTimeout(output.timer);
  output.timer = 0;
}

export function clearOutput() {
  Object.assign(output, { pieces: [], characters: 0, wasCut: false });
  showOutput();
}

/** Keeps only the end, and draws it only now and then, so that a job cannot hang the tab. */
export function appendOutput(kind, text) {
  const kept = text.slice(-OUTPUT_MAX_CHARACTERS);
  output.wasCut ||= kept.length < text.length;
  output.pieces.push({ kind, text: kept });
  output.characters += kept.length;
  while (output.characters > OUTPUT_MAX_CHARACTERS || output.pieces.length > OUTPUT_MAX_PIECES) {
    const [first] = output.pieces;
    const excess =
      output.pieces.length > OUTPUT_MAX_PIECES
        ? Infinity
        : output.characters - OUTPUT_MAX_CHARACTERS;
    output.characters -= Math.min(excess, first.text.length);
    first.text = first.text.slice(excess);
    if (!first.text) output.pieces.shift();
    output.wasCut = true;
  }
  output.timer ||= setTimeout(showOutput, OUTPUT_INTERVAL_MS);
}
