// Numbers for people. NaN stands for a figure that is not known.

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  if (!Number.isFinite(value)) return "–";
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(value < 1 ? 2 : 3))}${units[unit]}`;
}

/** @param {number} value */
export const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);

/** @param {number} value */
export const bytes = (value) => scaled(value, 1024, [" B", " KB", " MB", " GB", " TB"]);

/** @param {number} value */
export const microseconds = (value) => scaled(value, 1000, [" µs", " ms", " s"]);

/** @param {number} share */
export function percent(share) {
  return Number.isFinite(share) ? `${Number((share * 100).toFixed(share > 0.99 || share < 0.01 ? 1 : 0))}%` : "–";
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 100) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${count(Math.round(seconds / 86400))} days`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} name */
export const quoted = (name) => `“${name.length > 40 ? `${[...name].slice(0, 40).join("")}…` : name}”`;
