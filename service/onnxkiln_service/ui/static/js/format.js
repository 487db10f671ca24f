// Numbers and names as people read them.

function scaled(value, units, step) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

export const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB"], 1000);
export const duration = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"], 1000);
export const errorSize = (value) => value ? value.toExponential(1) : String(value ?? "–");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : new Date(time).toLocaleDateString();
}

/** Exporters put what tells their names apart at the end, so the start is what gets cut. */
export const tail = (text, length) => text.length > length ? `…${text.slice(1 - length)}` : text;
export const head = (text, length) => text.length > length ? `${text.slice(0, length - 1)}…` : text;

export const SNIFFED_BYTES = 1024;

/** Of the first bytes of a file. */
export const looksLikeText = (buffer) =>
  new Uint8Array(buffer).every((byte) => byte >= 32 || [9, 10, 13].includes(byte));
