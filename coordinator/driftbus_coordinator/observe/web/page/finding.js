// One finding at its own address: its state, its evidence, and what to do about it.

import { drawDeviation, readDeviation } from "./deviation.js";
import { $, deviceLink, element, findingLink, update } from "./dom.js";
import { amount, count, dated, handling, sentence, when } from "./words.js";

const NAMED = 50;

export function showFinding(view) {
  const found = view.finding;
  $("evidence").hidden = Boolean(found.problem);
  if (found.problem) {
    $("finding-head").dataset.tone = "warn";
    update($("finding-title"), [`${sentence(found.problem).replaceAll("`", "")}.`]);
    for (const id of ["finding-state", "finding-advice"]) update($(id), []);
    return;
  }
  showHead(view, found);
  showCurve(view, found);
  showPattern(found);
  showPeers(found);
  showAlike(view, found);
  $("lab-run").hidden = !view.rate;
  update($("commands"), found.commands.map(([command, effect]) => element(
    "li", "", element("code", "", command), element("span", "detail", `${effect}.`),
  )));
  update($("finding-events"), found.events.map(({ time, text }) => element(
    "li", "", element("span", "detail", when(view, time)), ` ${text}.`,
  )));
}

function showHead(view, found) {
  const { closed, verdict, acknowledged } = found;
  $("finding-head").dataset.tone = closed ? "good" : found.handled ? "warn" : "bad";
  update($("finding-title"), [found.device ? deviceLink(found.device) : "The fleet", `: ${found.text}`]);
  const state = closed ? "Closed" : found.handled ? "Open, and handled" : "Open";
  const span = closed ? `from ${dated(view, found.since)} until ${dated(view, closed.at)}` : `since ${dated(view, found.since)}`;
  const said = [
    judged(found, found),
    acknowledged && handling(view, { acknowledged, note: acknowledged.note }),
    handling(view, { muted_until: found.muted_until, mute_note: found.mute_note }),
  ].filter(Boolean).flatMap((text) => [" ", element("span", "said", text)]);
  const by = !verdict && closed?.verdict_on ? [" with ", findingLink(closed.verdict_on)] : [];
  update($("finding-state"), [element("b", "", state), ` · finding ${found.finding} · ${span}`, ...said, ...by]);
  update($("finding-advice"), [found.handled ? "" : found.advice]);
}

/** The verdict on `one`, with its note. Empty if there is none. */
function judged({ verdict_words }, one) {
  const word = one.verdict?.verdict ?? one.closed?.verdict;
  return word ? [verdict_words[word], one.verdict?.note].filter(Boolean).join(": ") : "";
}

function showCurve(view, found) {
  $("deviation").hidden = $("deviation-key").hidden = !found.curve;
  update($("deviation-title"), [found.curve ? `${found.column} against its limit` : "What was seen"]);
  if (found.curve) {
    update($("deviation-reading"), [readDeviation(found)]);
    return drawDeviation($("deviation"), found, dated(view, found.since));
  }
  const rows = found.index > found.since_index ? `, ${count(found.index - found.since_index)} rows later` : "";
  const confirmed = found.at === null ? "" : `, and was confirmed at ${dated(view, found.at)}${rows}`;
  const why = found.kind === "deviates" ? "The device sent no curve of it." : KINDS[found.kind];
  update($("deviation-reading"), [`It began at row ${count(found.since_index)}${confirmed}. ${why}`]);
}

const KINDS = {
  missing: "The column was blank for much longer than is usual here or in the fleet.",
  stuck: "The column held one value for much longer than is usual here or in the fleet, while the others moved.",
  out_of_range: "Several readings lay outside the column's range in data.ranges.",
  labels_stopped: "Rows went on coming without labels for much longer than is usual.",
  input_stopped: "The agent ran, and got no row for much longer than is usual.",
};

function showPattern({ pattern, column, rival }) {
  const columns = Object.entries(pattern ?? {}).sort(([, a], [, b]) => Math.hypot(...b) - Math.hypot(...a));
  $("pattern-card").hidden = !columns.length;
  const reach = 1.05 * Math.max(1.5, ...columns.flatMap(([, figures]) => figures.map(Math.abs)));
  update($("pattern").tBodies[0], columns.map(([name, [level, rougher]]) => element(
    "tr", "",
    element("td", "text column", name === column || name === rival ? element("b", "", name) : name),
    element("td", "bars", bar(level, reach)),
    ...[level, rougher].map((value, at) => element(
      "td", Math.abs(value) >= 1 ? "bad" : "note", `${value >= 0.05 && !at ? "+" : ""}${Math.abs(value) < 0.05 ? 0 : signed(value)}`,
    )),
  )));
}

const signed = (value) => `${value < 0 ? "−" : ""}${amount(Number(Math.abs(value).toFixed(1)))}`;

/** From the middle, over a band that shows the limits. */
function bar(value, reach) {
  const part = (className, from, to) => {
    const made = element("i", className);
    made.style.left = `${50 + (50 * from) / reach}%`;
    made.style.width = `${(50 * (to - from)) / reach}%`;
    return made;
  };
  return element("div", "", part("band", -1, 1), part(Math.abs(value) >= 1 ? "beyond" : "within", Math.min(value, 0), Math.max(value, 0)));
}

function showPeers({ peers, peers_text, devices, device }) {
  const names = devices ?? peers?.showing ?? [];
  const meaning = !peers?.polled ? "It was judged by what the device and the fleet had shown before."
    : !device ? "That points to a cause in common." : names.length ? "" : "So it is no change in the whole fleet.";
  const links = names.slice(0, NAMED).flatMap((name, at) => [at ? ", " : "", deviceLink(name)]);
  if (names.length > NAMED) links.push(` and ${count(names.length - NAMED)} more`);
  const text = sentence(peers_text.split(":")[0]);
  update($("peers"), [text, ...(names.length ? [devices ? ". It stands for " : ": ", ...links] : []), `. ${meaning}`]);
}

function showAlike(view, found) {
  $("no-alike").hidden = found.alike.length > 0;
  update($("alike"), found.alike.map((one) => element(
    "li", "", findingLink(one.finding, `Finding ${one.finding}`), ` on ${one.device ?? "the fleet"}, ${dated(view, one.since)}: `,
    judged(found, one) ? element("span", "said", judged(found, one)) : `${one.closed ? "closed" : "still open"}, with no verdict`,
    element("div", "detail", one.text),
  )));
}
