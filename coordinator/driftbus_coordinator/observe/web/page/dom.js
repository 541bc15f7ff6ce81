// Building elements. A string only ever becomes a text node, so what devices write stays text.

import { addressWith } from "./address.js";
import { clusterName } from "./words.js";

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** The background of a cluster, or of none, and the ink that is legible on it. */
export function colours(view, cluster) {
  return cluster === null ? [shade("neutral"), shade("ink")] : view.palette[(cluster - 1) % view.palette.length];
}

export function chip(view, cluster) {
  const made = element("span", "chip", clusterName(view, cluster));
  [made.style.backgroundColor, made.style.color] = colours(view, cluster);
  return made;
}

export function deviceLink(name) {
  return Object.assign(element("a", "", name), { href: addressWith({ device: name, finding: "" }) });
}

export function findingLink(number, text = `finding ${number}`) {
  return Object.assign(element("a", "finding-link", text), { href: addressWith({ device: "", finding: number }) });
}

/** A colour of the style sheet, which follows the light or dark scheme. */
export const shade = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** A button that sets one of the page's choices. main.js listens for all of them. */
export function choice(name, value, content) {
  const made = element("button", "", content);
  made.type = "button";
  made.dataset[name] = value;
  return made;
}

/** Make `children` the content, leaving alone what is unchanged: it keeps its focus and selection. */
export function update(parent, children) {
  const wanted = children.map((c) => (typeof c === "string" ? document.createTextNode(c) : c));
  const present = [...parent.childNodes];
  wanted.forEach((child, at) => {
    const old = present[at];
    if (!old) parent.append(child);
    else {
      if (child.tagName === "DETAILS") child.open = Boolean(old.open);
      if (old.isEqualNode(child)) return;
      if (child.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
      else old.replaceWith(child);
    }
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}
