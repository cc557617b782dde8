// Helpers that all parts of the page use: API requests, DOM elements and text formatting.

export async function ask(route, parameters = {}) {
  // Do not use document.baseURI: it may contain a password, and fetch refuses such a URL.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(parameters);
  const response = await fetch(url, { signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw new Error((await response.text()).trim() || response.statusText);
  return response.json();
}

// Creates an element. `spec` is "tag" or "tag.class". Children that are strings become text, never
// markup.
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

// Wraps a name or path that a user chose, so that its writing direction does not affect the text
// around it.
export const named = (text) => el("bdi", text);

export const swatch = (color) => styled(el("span.swatch"), { background: `var(--${color})` });

export function table(headings, rows) {
  const row = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("table", row("th", headings), rows.map((cells) => row("td", cells)));
}

// Replaces the children of `parent` only if they would change, so that selected text stays
// selected.
export function show(parent, ...children) {
  const wanted = el("div", ...children);
  if (wanted.innerHTML !== parent.innerHTML) parent.replaceChildren(...wanted.childNodes);
}

export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  let unit = 0;
  for (; count >= 999.95 && unit < units.length - 1; ++unit) count /= 1000;
  return `${count.toFixed(unit === 0 ? 0 : 1)} ${units[unit]}`;
}

export function span(seconds) {
  if (seconds < 10) return `${Math.max(seconds, 0).toFixed(seconds < 1 ? 2 : 1)}s`;
  const whole = Math.floor(seconds);
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor(whole / 3600) % 24}h`;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const seconds = (time) => Date.parse(time) / 1000;
export const utc = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

export function moved({ done_bytes: done, total_bytes: total }) {
  return total ? `${bytes(done)} of ${bytes(total)} (${Math.floor((100 * done) / total)}%)` : "";
}

export function subject(attempt) {
  return attempt.kind === "collective" ? [named(attempt.name)] : [`${attempt.kind.replace("_", " ")} of `, named(attempt.path)];
}

export function diverged({ first_name: first, tensor, rank, tensor_count: count }) {
  const others = count > 1 ? ` and ${counted(count - 1, "other tensor")}` : "";
  return ["not clean since ", named(first), ": NaNs or infinities in ", named(tensor), ` on rank ${rank}${others}`];
}
