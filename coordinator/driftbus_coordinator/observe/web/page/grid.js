// The device × time grid. A few devices get a named row each; many are grouped by present cluster.

import { colours, shade } from "./dom.js";
import { AXIS, box, drawTimeAxis, prepare, timeScale, write } from "./plot.js";
import { count, when } from "./words.js";

const NAMED = 48;
const TALL = 500;
const MARGIN = 8;
const GROUP_GAP = 4;

/** Returns a function that tells what lies at a point of the canvas. */
export function drawGrid(canvas, view) {
  const named = view.devices.length <= NAMED;
  const rows = named ? namedRows(view.devices) : groupedRows(view.devices);
  const bottom = rows.at(-1).y + rows.at(-1).height + 3;
  const pen = prepare(canvas, bottom + AXIS);
  const widest = Math.max(...view.devices.map(({ name }) => pen.measureText(name).width));
  const left = named ? Math.ceil(Math.min(widest, canvas.clientWidth / 4)) + 12 : 0;
  const scale = timeScale(view, left, canvas.clientWidth - (named ? 74 : 130));
  const hatching = pen.createPattern(hatch(), "repeat");
  for (const row of rows) {
    drawStays(pen, view, scale, row, named);
    for (const [from, to] of row.device.absences) {
      const x = Math.round(scale.x(from));
      box(pen, x, row.y, Math.max(Math.round(scale.x(to ?? view.time)) - x, 1), row.height, hatching);
    }
    if (named) drawLabels(pen, scale, row);
  }
  if (!named) drawGroups(pen, view, scale, rows);
  for (const [from, to] of [...view.outages, ...view.downtimes]) {
    const x = Math.round(scale.x(from));
    box(pen, x, 0, Math.max(Math.round(scale.x(to ?? view.time)) - x, 2), bottom, shade("outage"));
  }
  for (const row of rows) for (const time of row.device.alarms) drawAlarm(pen, scale.x(time), row, named);
  drawTimeAxis(pen, view, scale, bottom);
  return (x, y) => {
    const row = rows.find((candidate) => y < candidate.y + candidate.height + (named ? 1 : 0));
    return row && { name: row.device.name, text: describe(view, row.device, scale.time(x)) };
  };
}

function namedRows(devices) {
  const pitch = Math.max(14, Math.min(26, Math.floor(300 / devices.length)));
  return devices.map((device, at) => ({ device, y: 2 + at * pitch, height: pitch - 2 }));
}

/** Within a group, the earlier arrival comes first, which shows a drift spreading as a staircase. */
function groupedRows(devices) {
  const height = Math.max(1, Math.floor(TALL / devices.length));
  const group = (device) => device.cluster ?? Number.MAX_SAFE_INTEGER;
  const before = (device) => device.stays.slice(0, -1).findLast(([, id]) => id !== null)?.[1] ?? 0;
  const arrival = (device) => device.stays.at(-1)[0];
  const sorted = devices.toSorted(
    (a, b) => group(a) - group(b) || before(a) - before(b) || arrival(a) - arrival(b),
  );
  let y = MARGIN - height;
  return sorted.map((device, at) => {
    y += height + (at && sorted[at - 1].cluster !== device.cluster ? GROUP_GAP : 0);
    return { device, y, height };
  });
}

function drawStays(pen, view, scale, { device, y, height }, numbered) {
  device.stays.forEach(([time, cluster], at) => {
    const x = Math.round(scale.x(time));
    const end = Math.round(scale.x(device.stays[at + 1]?.[0] ?? view.time));
    const width = Math.max(end - x, at === device.stays.length - 1 ? 2 : 0);
    const [background, ink] = colours(view, cluster);
    box(pen, end - width, y, width, height, background);
    if (numbered && cluster !== null && width > pen.measureText(cluster).width + 14) {
      write(pen, cluster, x + 7, y + height / 2 + 1, "left", ink);
    }
  });
}

/** It has an edge of the opposite shade, so that it shows on any cluster's colour. */
function drawAlarm(pen, x, { y, height }, large) {
  if (!large) {
    box(pen, Math.round(x) - 2, y, 4, height, shade("card"));
    return box(pen, Math.round(x) - 1, y, 2, height, shade("ink"));
  }
  pen.fillStyle = shade("ink");
  pen.strokeStyle = shade("card");
  pen.beginPath();
  for (const [dx, dy] of [[-5, 1], [5, 1], [0, 10]]) pen.lineTo(x + dx, y + dy);
  pen.closePath();
  pen.lineWidth = 3;
  pen.stroke();
  pen.fill();
}

function drawLabels(pen, scale, { device, y, height }) {
  const middle = y + height / 2 + 1;
  write(pen, shortened(pen, device.name, scale.left - 11), scale.left - 10, middle, "right", shade("ink"));
  const { condition, worst } = device;
  const silent = ["offline", "unknown", "revoked"].includes(condition);
  const usual = condition === "member" ? "" : condition.replace("needs_", "");
  const [word, tone] = worst?.level === "handled" ? [worst.muted_until ? "muted" : "handled", "grey"]
    : worst ? [silent ? usual : "needs you", "bad"] : [usual, "warn"];
  write(pen, word, scale.right + 8, middle, "left", shade(tone));
}

/** Names in a fleet mostly differ at the end, so that is what is kept. */
function shortened(pen, name, width) {
  let text = name;
  while (text.length > 2 && pen.measureText(text).width > width) text = `…${text.slice(2)}`;
  return text;
}

function drawGroups(pen, view, scale, rows) {
  let free = 0;
  for (const cluster of new Set(rows.map((row) => row.device.cluster))) {
    const members = rows.filter((row) => row.device.cluster === cluster);
    const [top, bottom] = [members[0].y, members.at(-1).y + members[0].height];
    box(pen, scale.right + 4, top, 3, bottom - top, colours(view, cluster)[0]);
    const y = Math.max((top + bottom) / 2, free);
    if (y > bottom + MARGIN) continue;
    const label = cluster === null ? "no cluster" : `cluster ${cluster}`;
    write(pen, label, scale.right + 13, y, "left", shade("ink"));
    write(pen, `(${count(members.length)})`, scale.right + 18 + pen.measureText(label).width, y, "left", shade("grey"));
    free = y + 13;
  }
}

function hatch() {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const card = shade("card");
  const brush = tile.getContext("2d");
  for (let x = 0; x < 6; x++) {
    for (let y = 0; y < 6; y++) box(brush, x, y, 1, 1, (x + y) % 6 < 2 ? `${card}88` : `${card}dd`);
  }
  return tile;
}

function describe(view, device, pointed) {
  const time = Math.min(Math.max(pointed, view.start), view.time);
  const stay = device.stays.findLast(([since]) => since <= time);
  if (!stay) return device.name;
  const place = stay[1] === null ? "in no cluster" : `in cluster ${stay[1]}`;
  const during = (spans, text) => (spans.some(([from, to]) => from <= time && (to === null || time < to)) ? text : "");
  const unheard = during(view.downtimes, ", no coordinator") || during(view.outages, ", no broker");
  return `${device.name}: ${place}${during(device.absences, ", offline")}${unheard} at ${when(view, time)}`;
}
