// Speed against error: what `auto` predicts for other tolerances, and what it measured.

import { svg } from "../dom.js";
import { errorSize } from "../format.js";

const [WIDTH, HEIGHT] = [560, 300];
const [LEFT, RIGHT, TOP, BOTTOM] = [60, WIDTH - 20, 22, HEIGHT - 44];
const GAP = 36; // between no error and the first power of ten
const MOST_TICKS = 6;
const SPEED_STEPS = [0.05, 0.1, 0.25, 0.5, 1, 2, 5];

export const times = (speedup) => `${Number(speedup.toFixed(2))}×`;

const sequence = (first, last, step) =>
  Array.from({ length: Math.floor((last - first) / step + 1e-9) + 1 }, (_, n) => first + n * step);

/** Logarithmic, as precisions lie powers of ten apart, with a place of its own for 0. */
function errorAxis(errors) {
  const powers = errors.filter((error) => error > 0).map(Math.log10);
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  const place = (error) =>
    error > 0 ? LEFT + GAP + (Math.log10(error) - low) / (high - low) * (RIGHT - LEFT - GAP) : LEFT;
  const ticks = sequence(low, high, Math.ceil((high - low) / MOST_TICKS));
  return { place, ticks: [[0, "0"], ...ticks.map((power) => [10 ** power, `1e${power}`])] };
}

function speedAxis(speedups) {
  const [least, most] = [Math.min(1, ...speedups), Math.max(1.1, ...speedups)];
  const step = SPEED_STEPS.find((each) => (most - least) / each < MOST_TICKS) ?? most / MOST_TICKS;
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(most / step) * step];
  const place = (speedup) => BOTTOM - (speedup - low) / (high - low) * (BOTTOM - TOP);
  return { place, ticks: sequence(low, high, step).map((speedup) => [speedup, times(speedup)]) };
}

/** `onChoose`, if there is one, gets the error of a predicted point that is clicked. */
export function tradeOffPlot({ curve, error, speedup, tolerance }, onChoose) {
  const points = speedup ? [...curve, { error, speedup }] : curve;
  const across = errorAxis([tolerance, ...points.map((point) => point.error)]);
  const up = speedAxis(points.map((point) => point.speedup));
  const [x, y] = [across.place, up.place];
  const text = (content, x, y, anchor = "middle", attributes = {}) =>
    svg("text", { x, y, "text-anchor": anchor, ...attributes }, content);
  const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
  const dot = (kind, r, point, onclick) =>
    svg(
      "circle",
      { class: kind, r, cx: x(point.error), cy: y(point.speedup), ...onclick && { onclick } },
      svg("title", {}, `${times(point.speedup)} at an error of ${errorSize(point.error)}, ${kind}`),
    );
  const predicted = (point) =>
    dot("predicted", 4, point, onChoose && point.error > 0 && (() => onChoose(point.error)));
  const middle = (TOP + BOTTOM) / 2;
  return svg(
    "svg",
    {
      class: "plot",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": "Speed against error",
    },
    across.ticks.map(([at, label]) => [
      line("grid", x(at), TOP, x(at), BOTTOM),
      text(label, x(at), BOTTOM + 16),
    ]),
    up.ticks.map(([at, label]) => [
      line("grid", LEFT, y(at), RIGHT, y(at)),
      text(label, LEFT - 6, y(at) + 4, "end"),
    ]),
    text("Error against f32", (LEFT + RIGHT) / 2, HEIGHT - 6),
    text("Speed", 10, middle, "middle", { transform: `rotate(-90 10 ${middle})` }),
    line("tolerance", x(tolerance), TOP - 4, x(tolerance), BOTTOM),
    text("tolerance", Math.min(x(tolerance), RIGHT - 12), TOP - 9),
    svg("polyline", { points: curve.map((it) => `${x(it.error)},${y(it.speedup)}`).join(" ") }),
    curve.map(predicted),
    speedup && dot("measured", 6, { error, speedup }),
  );
}
