// Numbers and times as the page spells them. `view.rate` is set when the clock is a lab run's.

const REAL = 1e8; // A later time is on the calendar, and not on a run's own clock.
const ZONED = new Intl.DateTimeFormat("en-GB", { timeZoneName: "short" });
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export const count = (n) => n.toLocaleString("en-US");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function clusterName(view, id) {
  const name = view.clusters.find((cluster) => cluster.id === id)?.name;
  return name ? `${id} ${name}` : String(id);
}

export function loss(view, value) {
  if (value === null) return "–";
  return view.task === "regression" ? `${amount(value)} ${view.unit ?? ""}`.trim() : `${(100 * value).toFixed(1)}%`;
}

export function amount(value) {
  const extreme = value >= 1e6 || (value > 0 && value < 1e-3);
  return extreme ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

export function ago(seconds) {
  const [size, unit] = UNITS.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit} ago`;
}

export const day = (date) => date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
export const clock = (date, seconds = true) => date.toTimeString().slice(0, seconds ? 8 : 5);

/** The name of the browser's time zone on that date. */
export const zone = (date) => ZONED.formatToParts(date).find(({ type }) => type === "timeZoneName").value;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`;

/** A time on the coordinator's clock. */
export function when(view, time) {
  if (view.rate && !view.origin) return `sample ${count(Math.round(time * view.rate))}`;
  return onCalendar(view, time + (view.origin ?? 0));
}

/** The same, or a sample's own time. */
export const dated = (view, time) => (time > REAL ? onCalendar(view, time) : when(view, time));

function onCalendar(view, time) {
  const [date, now] = [time, view.time + (view.origin ?? 0)].map((seconds) => new Date(1000 * seconds));
  if (Number.isNaN(date.getTime())) return `Unix time ${Math.round(time)}`;
  const year = date.getFullYear() === now.getFullYear() ? "" : ` ${date.getFullYear()}`;
  return `${date.toDateString() === now.toDateString() ? "" : `${day(date)}${year} `}${clock(date)} ${zone(date)}`;
}

/** What the operator has said of something that is open, with each note, and when a mute ends. */
export function handling(view, { verdict, acknowledged, note, muted_until, mute_note }) {
  const said = [verdict && "judged a fault", acknowledged && "acknowledged"].filter(Boolean).join(" and ");
  const noted = (text, why) => [text, why].filter(Boolean).join(": ");
  return [noted(said, note), muted_until && noted(`muted until ${when(view, muted_until)}`, mute_note)].filter(Boolean).join("; ");
}
