// The tiles, and the tables of clusters, devices and moves.

import { $, chip, choice, deviceLink, element, findingLink, update } from "./dom.js";
import { ago, count, handling, loss, plural, when } from "./words.js";

const cell = (...content) => element("td", "", ...content);
const text = (...content) => element("td", "text", ...content);

function fill(id, emptyId, rows) {
  update($(id).tBodies[0], rows);
  $(id).parentElement.hidden = !rows.length;
  $(emptyId).hidden = rows.length > 0;
}

export function showTiles(view) {
  const { member, adapting, alone, offline } = view.states;
  const attended = view.clusters.filter((cluster) => cluster.members).length;
  const refused = Object.entries(view.refused).sort((a, b) => b[1] - a[1]);
  const since = view.rate ? "in this run" : `since ${when(view, view.started)}`;
  const tiles = [
    ["Clusters", view.clusters.length, `${count(attended)} with members`],
    ["Online", member + adapting + alone, `of ${plural(member + adapting + alone + offline, "device")}`],
    ["Adapting", adapting, "looking for a cluster", "adapting"],
    ["Offline", offline, "left, or fell silent", "offline"],
    ["Drifts", view.drifts, since],
    ["Rounds", view.rounds, since],
    [
      "Refused messages",
      refused.reduce((sum, [, n]) => sum + n, 0),
      refused.map(([reason, n]) => `${count(n)} ${reason}`).join(", ") || since,
    ],
  ];
  update($("tiles"), tiles.map(([label, value, detail, tone]) => element(
    "div", "",
    element("dt", "", label),
    element("dd", `value ${(value && tone) || ""}`, count(value)),
    element("dd", "detail", detail),
  )));
}

export function showClusters(view, chosen) {
  $("no-clusters").textContent = !view.shares
    ? `Under the ${view.policy} policy, devices learn alone.`
    : view.noised
    ? `Under a privacy budget, all devices share one model. It rests on ${count(view.shared_labels ?? 0)} labels.`
    : "No cluster has been founded yet. The first device with enough labelled samples founds one."
      + (view.shared_labels ? ` Until then, all share a model from ${count(view.shared_labels)} labels.` : "");
  fill("clusters", "no-clusters", view.clusters.map((cluster) => element(
    "tr", String(cluster.id) === chosen ? "chosen" : "",
    text(choice("cluster", cluster.id, chip(view, cluster.id))),
    cell(count(cluster.members)),
    cell(count(cluster.version)),
    cell(count(cluster.samples)),
    cell(loss(view, cluster.loss)),
  )));
}

function trouble(view, item) {
  const said = handling(view, item);
  return [
    element("span", said ? "note" : "bad", item.text), " ",
    item.finding ? findingLink(item.finding) : "", " ",
    said && element("span", "said", said),
  ];
}

export function showDevices(view) {
  const figure = (label, content, tone = "") => {
    const made = element("td", tone, content);
    made.dataset.label = label;
    return made;
  };
  fill("devices", "no-rows", view.devices.map((device) => element(
    "tr", "",
    element("td", "name", deviceLink(device.name)),
    element(
      "td", "text place",
      ...(device.cluster ?? device.borrowed ? [chip(view, device.cluster ?? device.borrowed)] : []),
      ...(device.condition === "member" ? [] : [element("span", `state ${device.condition}`, device.condition.replace("_", " "))]),
      ...(device.quarantined ? [element("span", "state adapting", "in quarantine")] : []),
    ),
    element("td", "wrap trouble", ...(device.worst ? trouble(view, device.worst) : [])),
    figure("Error", device.error ?? "–", "of-target"),
    figure("Rows", count(device.rows)),
    figure("Rejected", count(device.rejected), device.rejected ? "bad" : ""),
    figure("Last contact", ago(view.time - device.last_contact)),
  )));
}

export function showMoves(view, chosen) {
  $("moves-title").textContent = chosen ? "Why it moved" : "Why each device moved";
  fill("moves", "no-moves", view.moves.map((move) => {
    const named = move.device && !chosen && move.text.startsWith(move.device);
    const sentence = named ? [deviceLink(move.device), `${move.text.slice(move.device.length)}.`] : [`${move.text}.`];
    const at = move.sample === null ? "" : ` (at sample ${count(move.sample)})`;
    const figures = element("details", "detail", element("summary", "", "Figures"), `${move.figures}${at}`);
    return element("tr", "", text(when(view, move.time)), element("td", "wrap", ...sentence, move.figures ? figures : ""));
  }));
}
