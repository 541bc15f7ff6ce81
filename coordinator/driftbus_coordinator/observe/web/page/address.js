// The page's choices. All of them are in its address, so a reload or a link shows the same view.

const DEFAULTS = {
  device: "", finding: "", search: "", state: "", cluster: "", window: "86400", order: "attention", reverse: "", page: "0", figures: "",
};

export function choices() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, given.get(key) ?? value]));
}

export function addressWith(changes) {
  const chosen = Object.entries({ ...choices(), ...changes }).filter(([key, value]) => String(value) !== DEFAULTS[key]);
  return `#${new URLSearchParams(chosen)}`;
}
