// Who needs attention and why, for the fleet or for one device. The server words the sentences.

import { $, deviceLink, element, update } from "./dom.js";
import { count, dated } from "./words.js";

const FIRST = 5;

export function showOverview(view, chosen) {
  const open = view.attention.filter(({ level }) => level === "open").slice(0, FIRST);
  const rest = view.attention.filter((line) => !open.includes(line));
  const none = !Object.values(view.states).some(Boolean);
  const summary = chosen
    ? view.chosen?.summary ?? "The coordinator knows no device of this name."
    : none ? "Enrol one with “driftbus enroll NAME”, and start its agent." : "";
  $("overview").classList.toggle("needed", chosen ? open.length > 0 : view.needed);
  update($("verdict"), [chosen || view.verdict]);
  update($("summary"), [summary]);
  update($("attention"), open.map((line) => attentionLine(view, line, chosen)));
  $("rest").hidden = !rest.length;
  const pressing = rest.filter(({ level }) => level === "open").length + view.omitted;
  const title = pressing ? `${count(pressing)} more, and what is only worth knowing` : `Being dealt with, or worth knowing (${count(rest.length)})`;
  update($("rest").firstElementChild, [title]);
  update($("rest").lastElementChild, rest.map((line) => attentionLine(view, line, chosen)));
}

function attentionLine(view, line, chosen) {
  const names = line.devices.flatMap((name, at) => [at ? ", " : "", deviceLink(name)]);
  if (line.count > line.devices.length) names.push(` and ${count(line.count - line.devices.length)} more`);
  const since = line.since && !line.several ? `, since ${dated(view, line.since)}` : "";
  const sentence = `${line.text}${since}`;
  let content = [`${sentence[0].toUpperCase()}${sentence.slice(1)}.`];
  if (line.several) content = [`${line.text}: `, ...names, "."];
  else if (line.device) content = chosen ? [`${sentence}.`] : [...names, `: ${sentence}.`];
  else if (line.count) content = [`The fleet: ${sentence} (`, ...names, ")."];
  const aside = line.several ? [] : [
    line.finding && `finding ${line.finding}`,
    line.acknowledged && "acknowledged",
    line.muted_until && "muted",
    line.note,
  ].filter(Boolean);
  return element(
    "li", line.level, ...content, " ",
    element("b", "", line.level === "handled" ? "" : line.advice), " ",
    element("span", "detail", aside.join(", ")),
  );
}

export function showDevice(view) {
  const { sensors, findings, notes } = view.chosen ?? { sensors: [], findings: [], notes: [] };
  update($("sensors").tBodies[0], sensors.map(({ name, state, failing }) => element(
    "tr", "", element("td", "wrap", name), element("td", failing ? "bad state" : "note", state),
  )));
  $("no-findings").hidden = findings.length > 0;
  update($("findings"), findings.map(({ state, text, since, at }) => element(
    "li", state,
    state === "open" ? `${text}, since ${dated(view, since)}.` : `Over: ${text}, from ${dated(view, since)} until ${dated(view, at)}.`,
  )));
  $("notes-title").hidden = !notes.length;
  update($("notes"), notes.map(({ text, since }) => element("li", "", `${dated(view, since)}: ${text}.`)));
}
