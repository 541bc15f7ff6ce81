// Polls the coordinator, and turns clicks and keys into choices.

import { addressWith, choices } from "./address.js";
import { drawCurves } from "./curves.js";
import { $, chip, colours, element, update } from "./dom.js";
import { showFinding } from "./finding.js";
import { drawGrid } from "./grid.js";
import { showDevice, showOverview } from "./overview.js";
import { showClusters, showDevices, showMoves, showTiles } from "./tables.js";
import { clock, clusterName, count, zone } from "./words.js";

const INTERVAL = 1000;
const PATIENCE = 8000;

const controls = $("controls").elements;
let view = null;
let shown = null; // The choices that `view` answers.
let heard = null;
let pointAt = null;
let timer = null;
let newest = 0;

async function poll() {
  clearTimeout(timer);
  const turn = ++newest;
  const asked = choices();
  const query = new URLSearchParams(Object.entries(asked).filter(([key, value]) => value && `${key}=${value}` !== "window=all"));
  const response = await fetch(`page/view?${query}`, { signal: AbortSignal.timeout(PATIENCE) }).catch(() => null);
  const body = await response?.text().catch(() => null);
  if (turn !== newest) return;
  timer = setTimeout(() => document.hidden || poll(), INTERVAL);
  if (response?.status === 400) return announce("lost", "Not live", `This address cannot be shown: ${body}`);
  if (!response?.ok || !body) return view?.ended || showLoss();
  const arrived = shown && (shown.device !== asked.device || shown.finding !== asked.finding);
  [view, shown, heard] = [JSON.parse(body), asked, new Date()];
  if (view.ended) announce("ended", "Ended", `The run has ended.${view.ended.report ? ` Its report is ${view.ended.report}` : ""}`);
  else if (view.broker.connected) announce("live", "Live", "");
  else announce("cut", "No broker", `The coordinator cannot hear the devices: ${view.broker.problem}`);
  show();
  if (arrived) {
    scrollTo(0, 0);
    $(shown.finding ? "finding-title" : "verdict").focus({ preventScroll: true });
  }
}

function showLoss() {
  const since = heard ? ` This is the fleet as of ${clock(heard)} ${zone(heard)}.` : "";
  announce("lost", "Reconnecting", `Lost the coordinator.${since} Reconnecting…`);
}

function announce(state, pulse, banner) {
  document.body.className = state;
  update($("pulse"), [pulse]);
  update($("banner"), [banner]);
  $("banner").hidden = !banner;
}

function show() {
  const main = document.querySelector("main");
  main.hidden = false;
  main.className = shown.finding ? "finding" : shown.device ? "device" : "fleet";
  main.classList.toggle("unseen", main.className === "device" && !view.chosen?.seen);
  main.classList.toggle("monitoring", !view.target);
  document.title = [shown.finding ? `Finding ${shown.finding}` : shown.device, view.fleet, "Driftbus"].filter(Boolean).join(" · ");
  update($("fleet"), [view.fleet]);
  const job = view.target ? `predicts ${view.target}${view.unit ? ` in ${view.unit}` : ""}` : "monitoring only";
  const times = view.rate && !view.origin ? "" : `times in ${zone(new Date(1000 * (view.time + (view.origin ?? 0))))}`;
  update($("facts"), [[job, view.rate && "simulated time", times].filter(Boolean).join(" · ")]);
  $("everyone").href = addressWith({ device: "", finding: "" });
  if (shown.finding) return showFinding(view);
  showOverview(view, shown.device);
  if (shown.device && !view.chosen?.seen) return;
  showControls();
  if (view.target) showGrid();
  showMoves(view, shown.device);
  if (shown.device) {
    showDevice(view);
    showErrors();
  } else {
    showDevices(view);
    showTiles(view);
    showCurves();
    showClusters(view, shown.cluster);
  }
}

function showControls() {
  const chosen = choices();
  const names = new Map([[chosen.cluster, `Cluster ${chosen.cluster}`], ...view.clusters.map(({ id }) => [String(id), `Cluster ${clusterName(view, id)}`])]);
  names.delete("");
  update(controls.cluster, [new Option("Any cluster", ""), ...[...names].map(([id, name]) => new Option(name, id))]);
  for (const control of controls) if (control.value !== chosen[control.name]) control.value = chosen[control.name];
  controls.window.hidden = Boolean(view.rate);
  $("figures").open = Boolean(chosen.figures);
  for (const button of document.querySelectorAll("[data-order]")) {
    const direction = (chosen.order === "name") !== Boolean(chosen.reverse) ? "ascending" : "descending";
    button.parentElement.ariaSort = button.dataset.order === chosen.order ? direction : null;
  }
  const first = view.page * view.page_size;
  const last = first + view.devices.length;
  $("pager").hidden = view.matched <= view.page_size;
  $("range").textContent = `Devices ${count(first + 1)} to ${count(last)} of ${count(view.matched)}`;
  $("previous").disabled = !view.page;
  $("next").disabled = last >= view.matched;
}

function showGrid() {
  const any = view.devices.length > 0;
  $("grid-title").textContent = shown.device ? "Its clusters over time" : "Who is in which cluster";
  $("grid").hidden = $("grid-foot").hidden = !any;
  $("no-devices").hidden = any;
  $("no-devices").textContent = Object.values(view.states).some(Boolean) ? "No device matches." : "No device has connected yet.";
  pointAt = any ? drawGrid($("grid"), view) : null;
  const seen = new Set(view.devices.flatMap(({ stays }) => stays.map(([, cluster]) => cluster)));
  const ids = [...seen].filter((id) => id !== null).sort((a, b) => a - b).slice(-24);
  update($("grid-legend"), ids.length ? [element("span", "", "cluster"), ...ids.map((id) => chip(view, id))] : []);
  const lacking = [view.outages.length && "no broker", view.downtimes.length && "no coordinator"].filter(Boolean);
  $("outage-legend").hidden = !lacking.length;
  $("outage-legend").lastChild.textContent = lacking.join(", or ");
  $("faded").style.backgroundColor = colours(view, 1)[0];
}

function showCurves() {
  const curves = view.curves.filter(({ points }) => points.length);
  const cut = !shown.cluster && view.clusters.length > view.curves_size;
  $("curves").hidden = !curves.length;
  $("no-curves").hidden = curves.length > 0;
  $("curve-legend").textContent = cut ? `The ${view.curves_size} largest. Choose any other.` : "";
  if (curves.length && $("figures").open) drawCurves($("curves"), view, curves);
}

function showErrors() {
  const points = view.chosen?.errors ?? [];
  $("errors").hidden = points.length < 2;
  $("no-errors").hidden = points.length >= 2;
  if (points.length >= 2) drawCurves($("errors"), view, [{ cluster: null, points }]);
}

function choose(changes) {
  history.replaceState(null, "", addressWith(changes));
  poll();
}

$("controls").addEventListener("input", ({ target }) => choose({ [target.name]: target.value, page: 0 }));
$("controls").addEventListener("submit", (event) => event.preventDefault());
$("previous").addEventListener("click", () => choose({ page: Math.max(view.page - 1, 0) }));
$("next").addEventListener("click", () => choose({ page: view.page + 1 }));
$("figures").firstElementChild.addEventListener("click", () => choose({ figures: $("figures").open ? "" : "1" }));
document.addEventListener("click", ({ target }) => {
  const { cluster, order } = target.closest("button")?.dataset ?? {};
  const chosen = choices();
  if (order) choose({ order, reverse: order === chosen.order && !chosen.reverse ? "1" : "", page: 0 });
  if (cluster) choose({ cluster: chosen.cluster === cluster ? "" : cluster, page: 0 });
});
$("grid").addEventListener("click", ({ offsetX, offsetY }) => {
  const found = pointAt(offsetX, offsetY);
  if (found) location.hash = addressWith({ device: found.name });
});
$("grid").addEventListener("pointermove", ({ offsetX, offsetY, clientX, clientY }) => {
  const found = pointAt(offsetX, offsetY);
  const tip = $("tip");
  tip.hidden = !found;
  tip.textContent = found?.text ?? "";
  tip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - tip.offsetWidth - 24), 0)}px`;
  tip.style.top = `${clientY + 16}px`;
});
$("grid").addEventListener("pointerleave", () => ($("tip").hidden = true));
document.addEventListener("visibilitychange", () => document.hidden || poll());
window.addEventListener("hashchange", poll);
window.addEventListener("resize", () => view && show());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => view && show());
poll();
