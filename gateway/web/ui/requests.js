// The requests that were found. A row stays in place while it is open or has the focus, however many come after it.

import { byId, dotted, h, show } from "./dom.js";
import { DAY, MINUTE, count, duration, moment, money, percent, words } from "./format.js";
import { OUTCOME_TONES, why } from "./why.js";

const ENDINGS = { ok: "", failed: " failed", rejected: " was rejected", cancelled: " was cancelled" };

export class Requests {
  #rows = new Map();
  #fetchRecord;
  #search;

  constructor(fetchRecord) {
    this.#fetchRecord = fetchRecord;
  }

  /** An open row is kept only for as long as the search is the same. */
  show(latest, search) {
    const isSameSearch = search === this.#search;
    this.#search = search;
    const listed = new Set(latest.map((record) => record.id));
    for (const [id, { element }] of this.#rows) {
      const isInUse = element.open || element.contains(document.activeElement);
      if (listed.has(id) || (isSameSearch && isInUse)) continue;
      element.remove();
      this.#rows.delete(id);
    }
    let above = null;
    for (const record of latest) {
      const row = this.#rows.get(record.id) ?? this.#add(record.id, above);
      row.record = record;
      draw(row);
      above = row.element;
    }
  }

  #add(id, above) {
    const row = { element: h("details", h("summary.request-row"), h("div.why")) };
    row.element.ontoggle = async () => {
      if (!row.element.open) return;
      draw(row);
      // Only the single record has the excerpt. If it cannot be had, the next refresh says why.
      row.excerpt ??= (await this.#fetchRecord(id).catch(() => null))?.cache.excerpt;
      draw(row);
    };
    if (above) above.after(row.element);
    else byId("requests").prepend(row.element);
    this.#rows.set(id, row);
    return row;
  }
}

function draw({ element, record, excerpt }) {
  show(element.firstChild, cells(record));
  if (element.open) show(element.lastChild, why(record, excerpt));
}

function cells(record) {
  const { usage, cache } = record;
  const isToday = moment(record.at, DAY) === moment(Date.now() / 1000, DAY);
  const result = record.status === "ok" ? (record.verdict ?? "ok") : record.status;
  const cached =
    usage.cached_tokens === null || !usage.prompt_tokens ? null : usage.cached_tokens / usage.prompt_tokens;
  return [
    h("span.when.quiet", moment(record.at, isToday ? { ...MINUTE, second: "2-digit" } : { ...DAY, ...MINUTE })),
    h(
      "span.what",
      record.task && h("bdi", record.task),
      h("span.quiet", dotted(record.shape ?? record.endpoint, record.key)),
    ),
    h("span.where", whoAnswered(record)),
    h(`span.result.state.${result === "ok" ? "faint" : OUTCOME_TONES[result]}`, result),
    h("span.cache", h("span.share", percent(cached)), cache.miss_cause && h("span.quiet", words(cache.miss_cause))),
    h("span.tokens", count(usage.prompt_tokens), h("span.quiet", ` / ${count(usage.completion_tokens)}`)),
    h("span.took", duration(record.seconds)),
    h("span.cost", record.cost_basis === "estimated" && "≈ ", money(record.cost_usd)),
  ];
}

/** The backend that answered comes first, and is never cut short: it is what the cost is for. */
function whoAnswered({ backend, attempts, answered_by, agreement, error }) {
  if (backend === null) return h("span.quiet", error ? `none: ${words(error)}` : "none");
  const others = attempts.filter((_, index) => index !== answered_by);
  const told = new Set(others.map((each) => (each.deferral?.is_search ? "a tool search" : each.backend + ENDINGS[each.outcome])));
  const joint = agreement?.outcome === "agreed" || answered_by < others.length ? "with" : "after";
  return [
    h("span.answerer", backend),
    !attempts[answered_by].local && [" ", h("span.paid", attempts[answered_by].cost_usd ? "paid" : "cloud")],
    others.length && h("span.quiet", `${joint} ${[...told].join(", ")}`),
  ];
}
