// A small chart over time, whose periods can be read with the pointer or the arrow keys.

import { h, show, svg } from "./dom.js";
import { DAY, MINUTE, moment } from "./format.js";

const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity };

export class Chart {
  #plot = svg("svg", { preserveAspectRatio: "none", "aria-hidden": true });
  #scale = h("span.scale");
  #axis = h("div.axis");
  #legend = h("div.legend");
  #slider;
  #spec;
  #history = { periods: [] };
  #cursor = null;

  /** `point` is told the period that the user points at, or null, so that all charts can show the same one. */
  constructor(spec, point) {
    this.#spec = spec;
    const label = `${spec.title} over time`;
    const slider = h("div.plot", { role: "slider", tabindex: 0, "aria-label": label }, this.#scale, this.#plot);
    const last = () => this.#history.periods.length - 1;
    const moveTo = (index) => last() >= 0 && point(Math.max(0, Math.min(index, last())));
    slider.onpointermove = slider.onpointerdown = (event) => {
      const { left, width } = slider.getBoundingClientRect();
      moveTo(Math.floor(((event.clientX - left) / width) * (last() + 1)));
    };
    slider.onfocus = () => moveTo(this.#cursor ?? last());
    slider.onblur = slider.onpointerleave = () => point(null);
    slider.onkeydown = (event) => {
      if (!(event.key in KEY_STEPS)) return;
      event.preventDefault();
      moveTo((this.#cursor ?? last()) + KEY_STEPS[event.key]);
    };
    this.#slider = slider;
    this.element = h("div.chart", slider, this.#axis, this.#legend);
  }

  draw(history, cursor) {
    this.#history = history;
    this.#cursor = history.periods[cursor] ? cursor : null;
    const { series, format, stacked, ceiling } = this.#spec;
    const rows = series.map(({ value }) => history.periods.map(value));
    const heights = stacked ? history.periods.map((_, x) => sumAt(rows, x)) : rows.flat();
    const [bottom, top] = [Math.min(0, ...heights), ceiling ?? Math.max(0, ...heights)];
    const y = (value) => (100 * (top - value)) / (top - bottom || 1);
    const across = (height) => svg("path.rule", { d: `M0 ${height}H${history.periods.length}` });
    this.#plot.setAttribute("viewBox", `0 0 ${history.periods.length} 100`);
    show(
      this.#plot,
      this.#cursor !== null && svg("rect.cursor", { x: this.#cursor, y: 0, width: 1, height: 100 }),
      [0, 50, 100].map(across),
      series.map(({ tone }, index) => (stacked ? bars(rows, index, y, tone) : line(rows[index], y, tone))).reverse(),
    );
    show(this.#scale, top > 0 && format(top));
    this.#label(rows);
  }

  #label(rows) {
    const { series, format } = this.#spec;
    const { periods, step_seconds } = this.#history;
    const isPointed = this.#cursor !== null;
    const index = this.#cursor ?? periods.length - 1;
    const when = (period) =>
      moment(period.at, step_seconds < 86400 ? { ...DAY, ...MINUTE } : { ...DAY, timeZone: "UTC" });
    const readings = rows.map((values) => format(values[index]));
    show(this.#axis, isPointed ? h("b", when(periods[index])) : [h("span", when(periods[0])), h("span", "now")]);
    show(
      this.#legend,
      series.map(({ name, tone }, row) => h("span", h(`i.swatch.${tone}`), name, isPointed && h("b", readings[row]))),
    );
    Object.assign(this.#slider, {
      ariaValueMax: periods.length - 1,
      ariaValueNow: index,
      ariaValueText: [when(periods[index]), ...series.map(({ name }, row) => `${name} ${readings[row]}`)].join(", "),
    });
  }
}

const sumAt = (rows, x) => rows.reduce((sum, values) => sum + values[x], 0);

function bars(rows, index, y, tone) {
  const outlines = rows[index].map((value, x) => {
    const base = sumAt(rows.slice(0, index), x);
    return value ? `M${x + 0.14} ${y(base)}V${y(base + value)}h0.72V${y(base)}z` : "";
  });
  return svg(`path.bars.${tone}`, { d: outlines.join("") });
}

/** A period without a value is a gap, and each value has a dot so that a lone one shows. */
function line(values, y, tone) {
  const path = (step) => values.map((value, x) => (value === null ? "" : step(`${x + 0.5} ${y(value)}`, x))).join("");
  return [
    svg(`path.line.${tone}`, { d: path((point, x) => (values[x - 1] == null ? "M" : "L") + point) }),
    svg(`path.dots.${tone}`, { d: path((point) => `M${point}h0`) }),
  ];
}
