// What the grid and the curves share: a sharp canvas, and the time axis.

import { shade } from "./dom.js";
import { clock, count, day } from "./words.js";

export const AXIS = 24;

const DAY = 86400;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** Clear the canvas at this height, and return a pen that measures in CSS pixels. */
export function prepare(canvas, height) {
  const ratio = window.devicePixelRatio;
  canvas.style.height = `${height}px`;
  canvas.width = Math.max(Math.round(canvas.clientWidth * ratio), 1);
  canvas.height = Math.round(height * ratio);
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

export function write(pen, text, x, y, align, colour) {
  pen.textAlign = align;
  pen.fillStyle = colour;
  pen.fillText(text, x, y);
}

export function box(pen, x, y, width, height, fill) {
  pen.fillStyle = fill;
  pen.fillRect(x, y, width, height);
}

/** The smallest of 1, 2 and 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

export function timeScale(view, left, right) {
  const span = Math.max(view.time - view.start, 1);
  const start = view.time - span;
  return {
    left, right, start, span,
    x: (time) => left + (right - left) * Math.min(Math.max((time - start) / span, 0), 1),
    time: (x) => start + (span * (x - left)) / (right - left),
  };
}

export function drawTimeAxis(pen, view, scale, y) {
  const least = scale.span * Math.min(85 / Math.max(scale.right - scale.left, 1), 1);
  box(pen, scale.left, y, scale.right - scale.left, 1, shade("grey"));
  for (const [time, label] of view.rate && !view.origin ? sampleTicks(view, scale, least) : clockTicks(view, scale, least)) {
    const x = Math.round(scale.x(time));
    const half = pen.measureText(label).width / 2;
    box(pen, x, y, 1, 4, shade("grey"));
    write(pen, label, Math.min(Math.max(x, half), pen.canvas.clientWidth - half), y + 14, "center", shade("grey"));
  }
}

function* multiples(step, from, to) {
  for (let n = Math.ceil(from / step); n * step <= to; n++) yield n * step;
}

function* sampleTicks(view, scale, least) {
  const step = roundStep(Math.max(least * view.rate, 1));
  for (const index of multiples(step, Math.max(scale.start, 0) * view.rate, view.time * view.rate)) {
    yield [index / view.rate, index ? count(index) : "sample 0"];
  }
}

function* clockTicks(view, scale, least) {
  const step = STEPS.find((seconds) => seconds >= least) ?? DAY * roundStep(Math.max(least / DAY, 1));
  const origin = view.origin ?? 0;
  const offset = origin - 60 * new Date(1000 * (view.time + origin)).getTimezoneOffset();
  for (const local of multiples(step, scale.start + offset, view.time + offset)) {
    const date = new Date(1000 * (local - offset + origin));
    yield [local - offset, local % DAY ? clock(date, step < 60) : day(date)];
  }
}
