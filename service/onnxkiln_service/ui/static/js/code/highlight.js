// Colours lines with the server's lexers. Text is shown plain first, so a failure loses nothing.

import { highlight } from "../api.js";
import { fill, h } from "../dom.js";

const MAX_COLUMNS = 400;

/** For each line, the nodes that show it. */
export async function colour(language, lines) {
  const heads = lines.map((line) => line.slice(0, MAX_COLUMNS));
  const spans = await highlight(language, heads).catch(() => heads.map((head) => [["", head]]));
  return spans.map((line, index) => [
    line.map(([kind, text]) => kind ? h("span", { class: `token-${kind}` }, text) : text),
    lines[index].slice(MAX_COLUMNS),
  ]);
}

export function codeBlock(language, text) {
  const code = h("code", {}, text);
  colour(language, text.split("\n")).then((lines) => {
    fill(code, lines.map((line, index) => [index > 0 && "\n", line]));
  });
  return h("pre", { tabindex: 0 }, code);
}
