// A finding's curve: the deviation in times its limit, over the rows around the onset.

import { shade } from "./dom.js";
import { box, prepare, roundStep, write } from "./plot.js";
import { amount, count } from "./words.js";

const HEIGHT = 230;
const [LEFT, TOP, BOTTOM] = [46, 24, HEIGHT - 24];

/** Each value is the mean of an equal share of the rows, and stands at the middle of that. */
function points({ first, last, values }) {
  return values.map((value, at) => ({ row: first + ((last - first) * (at + 0.5)) / values.length, value }));
}

export function readDeviation({ curve, since_index }) {
  const all = points(curve);
  // Shares are only about equal, so the last point before the onset may hold rows of both sides.
  const before = all.filter(({ row }) => row + (curve.last - curve.first) / all.length <= since_index);
  const after = all.filter(({ row }) => row >= since_index);
  const beyond = (some) => `${some.filter(({ value }) => Math.abs(value) >= 1).length} of ${some.length}`;
  const peak = amount(Math.max(...(after.length ? after : all).map(({ value }) => Math.abs(value))));
  const sides = [before.length && `${beyond(before)} before the onset`, after.length && `${beyond(after)} after the onset`];
  return `It reached ${peak} times its limit. Points beyond the limit: ${sides.filter(Boolean).join(", ")}.`;
}

export function drawDeviation(canvas, { curve, since_index, trend }, onset) {
  const pen = prepare(canvas, HEIGHT);
  const right = canvas.clientWidth - 6;
  const limits = trend === "noisier" ? [0, 1] : [-1, 1]; // Roughness has no sign.
  const [low, high] = [Math.min(1.3 * limits[0], 1.1 * Math.min(...curve.values)), Math.max(1.3, 1.1 * Math.max(...curve.values))];
  const y = (value) => Math.round(BOTTOM - ((BOTTOM - TOP) * (value - low)) / (high - low));
  const x = (row) => LEFT + (right - LEFT) * Math.min(Math.max((row - curve.first) / (curve.last - curve.first || 1), 0), 1);

  box(pen, LEFT, y(1), right - LEFT, y(limits[0]) - y(1), shade("band"));
  const step = roundStep(Math.max((high - low) / 6, 1));
  for (let value = step * Math.ceil(low / step); value <= high; value += step) {
    box(pen, LEFT, y(value), right - LEFT, 1, shade("line"));
    write(pen, `${value < 0 ? "−" : ""}${amount(Math.abs(value))}×`, LEFT - 6, y(value), "right", shade("grey"));
  }
  for (const limit of limits.filter(Boolean)) dashes(pen, [LEFT, y(limit) + 0.5], [right, y(limit) + 0.5], shade("good"));
  write(pen, "limit", LEFT + 4, y(1) - 8, "left", shade("good"));
  write(pen, `row ${count(curve.first)}`, LEFT, HEIGHT - 10, "left", shade("grey"));
  write(pen, `row ${count(curve.last)}, confirmed`, right, HEIGHT - 10, "right", shade("grey"));

  const label = since_index < curve.first ? `onset before this, ${onset}` : `onset, ${onset}`;
  const half = pen.measureText(label).width / 2;
  dashes(pen, [x(since_index), TOP - 6], [x(since_index), BOTTOM], shade("ink"));
  write(pen, label, Math.min(Math.max(x(since_index), half), right - half), 9, "center", shade("ink"));

  pen.strokeStyle = shade("accent");
  pen.lineWidth = 2;
  pen.beginPath();
  for (const { row, value } of points(curve)) pen.lineTo(x(row), y(value));
  pen.stroke();
  for (const { row, value } of points(curve)) {
    pen.fillStyle = shade(Math.abs(value) >= 1 ? "bad" : "accent");
    pen.beginPath();
    pen.arc(x(row), y(value), 4, 0, 2 * Math.PI);
    pen.fill();
  }
}

function dashes(pen, from, to, colour) {
  pen.strokeStyle = colour;
  pen.setLineDash([5, 4]);
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
  pen.setLineDash([]);
}
