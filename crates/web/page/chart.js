// A card with the latest readings of one or two series, and their lines. Pointing at it shows an earlier moment.

import { element, shape } from "./dom.js";
import { duration } from "./format.js";

/** @import { Point } from "./history.js" */
/**
 * @typedef {object} Design
 * @property {string} title
 * @property {[key: string, label: string][]} series
 * @property {(value: number) => string} format
 * @property {string} idle what to say when there is nothing to draw
 * @property {number} [top] the fixed end of the scale
 * @property {boolean} [isBinary] whether round numbers are multiples of 1024
 */
/** @typedef {{ note?: string, limit?: number, refusal?: string }} Extras */

const MIN_WINDOW_MS = 20_000;
const MARGIN = { top: 12, right: 4, bottom: 18, left: 50 };

/**
 * The least round number from `value` up, whose half is round too.
 * @param {number} value
 * @param {boolean} isBinary
 */
function roundUp(value, isBinary) {
  const unit = isBinary ? 1024 ** Math.floor(Math.log2(value) / 10) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

export class Chart {
  #design;
  #note = element("small");
  #readings = element("ul.readings");
  #plot = shape("svg", { role: "img" });
  /** @type {Point[]} */
  #points = [];
  /** @type {Extras} */
  #extras = {};
  /** @type {number | undefined} */
  #pointer;

  /** @param {Design} design */
  constructor(design) {
    this.#design = design;
    this.card = element("section.card.chart", element("h2", design.title, this.#note), this.#readings, this.#plot);
    this.#plot.setAttribute("aria-label", `${design.title} over time`);
    this.#plot.addEventListener("pointermove", (event) =>
      this.#point(event.clientX - this.#plot.getBoundingClientRect().x),
    );
    this.#plot.addEventListener("pointerleave", () => this.#point(undefined));
    new ResizeObserver(() => this.#draw()).observe(this.#plot);
  }

  /**
   * @param {Point[]} points
   * @param {Extras} extras
   */
  show(points, extras) {
    this.#points = points;
    this.#extras = extras;
    this.#draw();
  }

  /** @param {number | undefined} pointer */
  #point(pointer) {
    this.#pointer = pointer;
    this.#draw();
  }

  #draw() {
    const { series, format, idle, isBinary = false } = this.#design;
    const { note = "", limit = 0, refusal } = this.#extras;
    const [points, pointer] = [this.#points, this.#pointer];
    const { width, height } = this.#plot.getBoundingClientRect();
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    const end = points.at(-1)?.time ?? 0;
    const windowMs = Math.max(MIN_WINDOW_MS, end - (points[0]?.time ?? 0));
    const known = points.flatMap(({ values }) => series.map(([key]) => values[key])).filter(Number.isFinite);
    const top = this.#design.top ?? roundUp(Math.max(2, limit * 1.02, ...known), isBinary);
    /** @param {Point} point */
    const x = (point) => right - ((end - point.time) / windowMs) * (right - left);
    /** @param {number} value */
    const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);
    const shown = pointer === undefined ? points.at(-1) : (points.findLast((it) => x(it) <= pointer) ?? points[0]);

    this.#note.textContent = shown && pointer !== undefined ? new Date(shown.time).toLocaleTimeString() : note;
    this.#readings.replaceChildren(
      ...series.map(([key, label], index) => {
        const value = element("b", format(shown?.values[key] ?? NaN));
        return element(series.length > 1 ? `li.dot.series-${index}` : "li", value, element("span", label));
      }),
    );
    if (width === 0) return;
    if (known.length === 0) {
      const hint = refusal ?? (points.length < 2 ? "Measuring…" : idle);
      this.#plot.replaceChildren(shape("text", { class: "hint", x: "50%", y: "45%", "text-anchor": "middle" }, hint));
      return;
    }

    /** @type {(kind: string, value: number) => SVGElement} */
    const level = (kind, value) => shape("path", { class: kind, d: `M${left} ${Math.round(y(value)) + 0.5}H${right}` });
    this.#plot.replaceChildren(
      ...[0, top / 2, top].flatMap((value) => [
        level("grid", value),
        shape("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, value === 0 ? "0" : format(value)),
      ]),
      shape("text", { x: left, y: height - 3 }, `${duration(windowMs / 1000)} ago`),
      shape("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
      ...series
        .map(([key], index) => {
          /** @type {number[][][]} */
          const runs = [[]];
          for (const point of points) {
            if (Number.isFinite(point.values[key])) runs[0].push([x(point), y(point.values[key])]);
            else runs.unshift([]);
          }
          const drawn = runs.filter((run) => run.length > 0);
          const areas = drawn.map((run) => `M${run[0][0]},${bottom}L${run.join("L")}V${bottom}Z`);
          const mark = shown && Number.isFinite(shown.values[key]) && { cx: x(shown), cy: y(shown.values[key]), r: 3 };
          return shape(
            "g",
            { class: `series-${index}` },
            shape("path", { class: "area", d: areas.join("") }),
            shape("path", { class: "line", d: drawn.map((run) => `M${run.join("L")}h0`).join("") }),
            mark ? shape("circle", mark) : "",
          );
        })
        .reverse(),
      limit > 0 ? level("limit", limit) : "",
      shown && pointer !== undefined
        ? shape("path", { class: "cursor", d: `M${x(shown)} ${MARGIN.top}V${bottom}` })
        : "",
    );
  }
}
