// Who needs attention and why, for the fleet or for one device. The server words the sentences.
// Only what is open and unhandled is in view at first. The rest is folded away below it.

import { $, deviceLink, element, findingLink, update } from "./dom.js";
import { ago, count, dated, handling, sentence, when } from "./words.js";

const FIRST = 5;

export function showOverview(view, chosen) {
  const { open, handled, note } = view.attention;
  const lines = (items) => items.map((item) => attentionLine(view, item, chosen));
  const unlisted = (level) => {
    const left = (view.lines[level] ?? 0) - view.attention[level].length;
    return left ? [element("li", "", `And ${count(left)} more: “driftbus status --all” lists them.`)] : [];
  };
  const levels = chosen ? view.lines : view.levels;
  $("overview").dataset.tone = levels.open || (!chosen && !view.broker.connected) ? "bad"
    : levels.handled || view.mutes.length || (chosen && !view.chosen?.seen) ? "warn" : "good";
  update($("verdict"), [chosen || view.verdict]);
  update($("summary"), [summary(view, chosen)]);
  update($("working"), (chosen ? view.chosen?.seen : Object.values(view.states).some(Boolean)) ? [view.working.join(" ")] : []);
  update($("mutes"), view.mutes.map(({ text, until, note: why }) => element(
    "li", "handled", `Muted until ${when(view, until)}: ${text}${why ? ` (${why})` : ""}.`,
  )));
  // On a device's own view there is little else, so nothing is folded.
  update($("attention"), lines(chosen ? [...open, ...handled, ...note] : open.slice(0, FIRST)));
  $("folds").hidden = Boolean(chosen);
  if (chosen) return;
  fold("more", `${count(view.lines.open - FIRST || 0)} more to look at`, [...lines(open.slice(FIRST)), ...unlisted("open")]);
  fold("handled", `Being dealt with (${count(view.lines.handled ?? 0)})`, [...lines(handled), ...unlisted("handled")]);
  const [latest] = view.closed;
  fold("closed", latest && `Closed lately (${view.closed.length}), last at ${dated(view, latest.at)}`, view.closed.map((one) => closedLine(view, one, true)));
  const downtimes = view.downtimes.toReversed().map(([from, to]) => element(
    "li", "", `No coordinator ran from ${when(view, from)} until ${when(view, to)}.`,
  ));
  const notes = [...lines(note), ...unlisted("note"), ...downtimes];
  fold("rest", `Worth knowing (${count((view.lines.note ?? 0) + downtimes.length)})`, notes);
}

function summary(view, chosen) {
  if (!chosen) return Object.values(view.states).some(Boolean) ? "" : "Enrol one with “driftbus enroll NAME”, and start its agent.";
  if (!view.chosen) return "The coordinator knows no device of this name.";
  return view.chosen.summary + (view.chosen.seen ? ` Last contact ${ago(view.time - view.chosen.last_contact)}.` : "");
}

function fold(id, title, lines) {
  $(id).hidden = !lines.length;
  update($(id).firstElementChild, [title ?? ""]);
  update($(id).lastElementChild, lines);
}

function attentionLine(view, line, chosen) {
  const names = line.about.flatMap(([name, finding], at) => [
    at ? ", " : "", line.several && finding ? findingLink(finding, name) : deviceLink(name),
  ]);
  if (line.count > line.about.length) names.push(` and ${count(line.count - line.about.length)} more`);
  const text = `${line.text}${line.since ? `, since ${dated(view, line.since)}` : ""}`;
  let content = [`${sentence(text)}.`];
  if (line.several) content = [`${line.text}: `, ...names, "."];
  else if (line.device) content = chosen ? [`${text}.`] : [...names, `: ${text}.`];
  else if (line.count) content = [`The fleet: ${text} (`, ...names, ")."];
  const said = handling(view, line);
  const command = chosen && line.level === "open" && line.device && !line.finding;
  return element(
    "li", line.level, ...content, " ",
    element("b", "", line.level === "handled" ? "" : line.advice), " ",
    said && element("span", "said", said), " ",
    line.finding && !line.several ? findingLink(line.finding, `Evidence: finding ${line.finding}`) : "",
    command ? element("code", "", `driftbus acknowledge --device ${line.device} --kind ${line.kind}`) : "",
  );
}

function closedLine(view, { finding, device, text, since, at, verdict }, named) {
  const who = named ? [device ? deviceLink(device) : "The fleet", ": "] : [];
  const span = `from ${dated(view, since)} until ${dated(view, at)}`;
  return element("li", "", ...who, `${text}, ${span}. `, verdict ? element("span", "said", `verdict: ${verdict}`) : "", " ", findingLink(finding));
}

export function showDevice(view) {
  const { sensors, closed, notes } = view.chosen;
  const handled = new Set(view.attention.handled.map(({ finding }) => finding));
  update($("sensors").tBodies[0], sensors.map(({ name, state, finding }) => {
    const [tone, text] = !finding ? ["note", state] : handled.has(finding) ? ["state", `${state} (handled)`] : ["bad state", state];
    return element("tr", "", element("td", "wrap", name), element("td", tone, text));
  }));
  $("no-findings").hidden = closed.length > 0;
  update($("findings"), closed.map((one) => closedLine(view, one, false)));
  $("notes-title").hidden = !notes.length;
  update($("notes"), notes.map(({ text, since }) => element("li", "", `${dated(view, since)}: ${text}.`)));
}
