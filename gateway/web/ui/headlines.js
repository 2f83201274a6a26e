// The four figures at the top, each above its chart.

import { Chart } from "./chart.js";
import { byId, dotted, h, show } from "./dom.js";
import { count, counted, money, percent, usd } from "./format.js";
import { linkTo } from "./search.js";

const countOf = (wanted, number, what) => (number ? linkTo(wanted, `${count(number)} ${what}`) : `0 ${what}`);

const HEADLINES = [
  {
    title: "Spend",
    figure: (total) => money(total.cost_usd),
    notes: (total, { retried }) => [
      [counted(total.requests, "request"), " · ", countOf({ status: "failed" }, total.failed, "failed")],
      countOf({ retried: true }, retried, "failed over or escalated"),
    ],
    format: usd,
    stacked: true,
    series: [
      { name: "cloud", tone: "cloud", value: (period) => period.figures.cost_usd - period.local_usd },
      { name: "local", tone: "local", value: (period) => period.local_usd },
    ],
  },
  {
    title: "Cost per accepted result",
    figure: (total) => money(total.cost_per_accepted_usd),
    notes: (total) => [
      total.judged
        ? dotted(
            `${percent(total.verdict_coverage)} of requests have a verdict`,
            total.acceptance_coverage < 1 && `none stands for ${percent(1 - total.acceptance_coverage)} of answers`,
          )
        : ["No verdicts: try ", h("code", "stoker feedback")],
      total.cost_per_passed_usd === null ? "No passed results" : `${usd(total.cost_per_passed_usd)} per passed result`,
    ],
    format: usd,
    series: [
      { name: "accepted", tone: "cloud", value: (period) => period.figures.cost_per_accepted_usd },
      { name: "passed", tone: "faint", value: (period) => period.figures.cost_per_passed_usd },
    ],
  },
  {
    title: "Saving",
    figure: (total) => money(total.saving_usd),
    notes: (total) => [
      `Against ${usd(total.saving_usd + total.cost_usd)} for the same tokens on the model asked for, or else the most expensive`,
    ],
    format: usd,
    stacked: true,
    series: [{ name: "saving", tone: "good", value: (period) => period.figures.saving_usd }],
  },
  {
    title: "Cache hit rate",
    figure: (total) => percent(total.hit_rate),
    notes: (total, { misses }) => [
      total.hit_rate === null
        ? "No cached tokens were reported"
        : `Of prompt tokens; ${percent(total.predicted_hit_rate)} was predicted`,
      dotted(`${usd(total.cache_saved_usd)} saved`, lost(total.cache_lost_usd, misses)),
    ],
    format: percent,
    ceiling: 1,
    series: [
      { name: "reported", tone: "local", value: (period) => period.figures.hit_rate },
      { name: "predicted", tone: "faint", value: (period) => period.figures.predicted_hit_rate },
    ],
  },
];

function lost(amount, misses) {
  if (!misses.some((miss) => miss.unpriced_backends.length)) return `${usd(amount)} lost to misses`;
  return amount ? `over ${usd(amount)} lost to misses` : "misses are not priced";
}

export class Headlines {
  #history;
  #cursor = null;
  #tiles = HEADLINES.map((spec) => ({ spec, text: h("div"), chart: new Chart(spec, (index) => this.#point(index)) }));

  constructor() {
    const cards = this.#tiles.map(({ spec, text, chart }) => h("div.card", h("h2", spec.title), text, chart.element));
    byId("headlines").append(...cards);
  }

  show(report, history) {
    this.#history = history;
    for (const { spec, text } of this.#tiles) {
      show(
        text,
        h("p.figure", spec.figure(report.total)),
        spec.notes(report.total, report).map((note) => h("p.quiet", note)),
      );
    }
    this.#point(this.#cursor);
  }

  #point(index) {
    this.#cursor = index;
    if (this.#history) for (const { chart } of this.#tiles) chart.draw(this.#history, index);
  }
}
