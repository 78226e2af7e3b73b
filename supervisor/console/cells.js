// Runs a cell, and shows each result as a picture or as text. No markup of a result's is parsed.

import { byId, element, visible } from "./view.js";

const TEXT_MAX_CHARACTERS = 32_000;
const RESULTS_MAX = 50;
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SVG = "image/svg+xml";

function text(kind, words) {
  const isCut = words.length > TEXT_MAX_CHARACTERS;
  return element("pre", kind, new Text(words.slice(0, TEXT_MAX_CHARACTERS) + (isCut ? "[…]" : "")));
}

/** As an image, an SVG runs no script and loads nothing. */
function draw(result) {
  const type = PICTURES.find((each) => each in result);
  const src = type
    ? `data:${type};base64,${result[type]}`
    : SVG in result && `data:${SVG},${encodeURIComponent(result[SVG])}`;
  const words = result["text/plain"] ?? Object.values(result)[0] ?? "";
  const shown = typeof words === "string" ? words : JSON.stringify(words);
  if (!src) return text("", shown);
  return Object.assign(element("img", ""), { src, alt: visible(shown.slice(0, 200)) });
}

/** @param {() => string} sandboxPath Throws if none is chosen. */
export async function runCell(cordon, sandboxPath) {
  const hangUp = new AbortController();
  const show = (...nodes) => byId("cell-output").replaceChildren(...nodes.filter(Boolean));
  const fields = { source: byId("source").value, language: byId("language").value.trim() || null };
  Object.assign(byId("interrupt"), { hidden: false, onclick: () => hangUp.abort() });
  show(text("quiet", "Running…"));
  try {
    const reply = await cordon.send("POST", `${sandboxPath()}/code`, fields, hangUp.signal);
    const done = await reply.json();
    const { notice, stdout, stderr, results, error } = done;
    show(
      notice && text("quiet", notice),
      stdout && text("", stdout),
      stderr && text("bad", stderr),
      ...results.slice(0, RESULTS_MAX).map(draw),
      (done.truncated || results.length > RESULTS_MAX) && text("quiet", "[…]"),
      error && text("bad", error.traceback || `${error.name}: ${error.value}`),
    );
  } catch (error) {
    show(text("bad", hangUp.signal.aborted ? "interrupted" : error.message));
  }
  byId("interrupt").hidden = true;
}
