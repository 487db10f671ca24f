// Where a model's text declares an input's type, to tell whether an edit has changed it.

import { inputNames } from "../code/listing.js";

const escaped = (text) => text.replace(/[^\w\s]/g, "\\$&");

function declaration(text, name) {
  const header = text.match(/^\s*func\.func .*input_names = .*/m)?.[0];
  if (header) {
    return header.split(/%\w+:|\) (?:->|attributes)/)[inputNames(header).indexOf(name) + 1];
  }
  const quoted = escaped(JSON.stringify(name));
  const inOnnx = new RegExp(String.raw`\[[^\[\]]*\]\s*(?:${escaped(name)}|${quoted})\s*[,)=]`);
  // In JSON and in protobuf's text, the type follows the name, up to the next name or the outputs.
  const inProto = new RegExp(String.raw`name"?:\s*${quoted},?\s*"?type\b[^]*?(?=\bname"?:|$)`);
  return (text.match(inProto) ?? text.match(inOnnx))?.[0];
}

/** Those of `names` that `edited` declares otherwise than `text`. */
export function resizedInputs(names, text, edited) {
  const plain = (source, name) => declaration(source, name)?.replace(/\s/g, "");
  return names.filter((name) => plain(text, name) !== plain(edited, name));
}
