// Runs the bundle in this folder on inputs that came as JSON, with numbers as base 64.

import { load, RunError } from "./model.mjs";

function decode(value) {
  if (value === null || Array.isArray(value)) return value?.map(decode) ?? null;
  if (!value.array) return value;
  const bytes = Uint8Array.from(atob(value.data), (character) => character.charCodeAt(0));
  return { data: new globalThis[value.array](bytes.buffer), dims: value.dims };
}

function encode(value) {
  if (value === null || Array.isArray(value)) return value?.map(encode) ?? null;
  if (value.type === "string") return value;
  const characters = Array.from(new Uint8Array(value.data.buffer), (b) => String.fromCharCode(b));
  return { ...value, data: btoa(characters.join("")) };
}

export async function run(inputs) {
  const model = await load();
  const feeds = Object.entries(inputs).map(([name, value]) => [name, decode(value)]);
  try {
    const outputs = await model.run(Object.fromEntries(feeds));
    return model.outputs.map(({ name }) => encode(outputs[name]));
  } catch (error) {
    if (error instanceof RunError) return error.message;
    throw error;
  }
}
