// Each cluster's error over time, or one device's. A cluster that has ended is dashed.

import { colours, shade } from "./dom.js";
import { AXIS, box, drawTimeAxis, prepare, roundStep, timeScale, write } from "./plot.js";
import { amount } from "./words.js";

const HEIGHT = 200;
const TOP = 8;

export function drawCurves(canvas, view, curves) {
  const pen = prepare(canvas, HEIGHT);
  const bottom = HEIGHT - AXIS;
  const scale = timeScale(view, 50, canvas.clientWidth - 26);
  const highest = Math.max(...curves.flatMap(({ points }) => points.map(([, loss]) => loss))) || 0.01;
  const step = roundStep(highest / 5);
  const steps = Math.ceil(highest / step);
  const y = (loss) => bottom - ((bottom - TOP) * loss) / (steps * step);
  for (let n = 0; n <= steps; n++) {
    const label = view.task === "regression" ? amount(n * step) : `${amount(100 * n * step)}%`;
    box(pen, scale.left, Math.round(y(n * step)), scale.right - scale.left, 1, shade("line"));
    write(pen, label, scale.left - 6, y(n * step), "right", shade("grey"));
  }
  drawTimeAxis(pen, view, scale, bottom);
  pen.lineWidth = 1.75;
  pen.lineJoin = "round";
  for (const { cluster, points } of curves) {
    pen.strokeStyle = cluster === null ? shade("accent") : colours(view, cluster)[0];
    pen.setLineDash(cluster === null || view.clusters.some(({ id }) => id === cluster) ? [] : [4, 3]);
    pen.beginPath();
    for (const [time, loss] of points) pen.lineTo(scale.x(time), y(loss));
    pen.stroke();
  }
  const placed = []; // A tag moves up until it is clear of those below it.
  for (const { cluster, points } of curves.toSorted((a, b) => a.points.at(-1)[1] - b.points.at(-1)[1])) {
    if (cluster === null) continue;
    const [time, loss] = points.at(-1);
    const tag = { x: scale.x(time) + 3, y: Math.min(y(loss), bottom - 8) };
    while (placed.some((other) => Math.abs(other.x - tag.x) < 22 && Math.abs(other.y - tag.y) < 15)) tag.y -= 3;
    placed.push(tag);
    const [background, ink] = colours(view, cluster);
    const width = pen.measureText(cluster).width + 8;
    box(pen, tag.x, tag.y - 7, width, 14, background);
    write(pen, cluster, tag.x + width / 2, tag.y + 1, "center", ink);
  }
}
