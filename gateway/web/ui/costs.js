// Who spends, where money is lost, and how much may still be spent.

import { byId, dotted, h, meter, show } from "./dom.js";
import { compact, counted, duration, money, percent, prose, sentence, usd, words } from "./format.js";
import { linkTo } from "./search.js";

const MISSES_SHOWN = 4;
const KEYS_SHOWN = 8;
export const NEARLY_SPENT = 0.9;

export const spentShare = (budget) => (budget.usd ? budget.spent_usd / budget.usd : 1);
export const noCachePrice = (backends) =>
  h("p.quiet", prose(`No cache price is set for ${backends.join(", ")}, so this loss is not counted. Set \`price.cache_read\`.`));

export function showMisses(misses) {
  const losses = misses.filter((miss) => miss.lost_tokens).slice(0, MISSES_SHOWN);
  const rows = losses.map((miss) => {
    const size = dotted(
      counted(miss.misses, "miss", "misses"),
      `${compact(miss.lost_tokens)} tokens`,
      miss.lost_seconds && duration(miss.lost_seconds),
    );
    const name = linkTo({ miss_cause: miss.cause }, h("b", sentence(words(miss.cause))));
    const isUnpriced = miss.unpriced_backends.length > 0;
    const amount = isUnpriced && !miss.lost_usd ? h("span.money", "not priced") : money(miss.lost_usd);
    return h(
      "li.amount",
      h("p", name, h("span.quiet", size), amount),
      meter(miss.lost_usd / losses[0].lost_usd, "cloud"),
      h("p.quiet", miss.fix),
      isUnpriced && noCachePrice(miss.unpriced_backends),
    );
  });
  show(byId("misses"), rows.length ? rows : h("li.quiet", "No cached tokens were lost in this range."));
}

/** The keys that spent most. One row stands for the rest, so that the rows add up to the total. */
export function showKeys(figuresByKey) {
  const keys = Object.entries(figuresByKey).sort(([, one], [, other]) => other.cost_usd - one.cost_usd);
  const sum = (entries, field) => entries.reduce((total, [, figures]) => total + figures[field], 0);
  const row = (name, entries) =>
    h(
      "li.amount",
      h("p", name, h("span.quiet", counted(sum(entries, "requests"), "request")), money(sum(entries, "cost_usd"))),
      meter(sum(entries, "cost_usd") / sum(keys, "cost_usd"), "cloud"),
    );
  const named = (key) => (key ? linkTo({ key }, h("b", key)) : h("b", "Without a key"));
  const rest = keys.slice(KEYS_SHOWN);
  byId("keys").parentElement.hidden = !keys.some(([key]) => key);
  show(
    byId("keys"),
    keys.slice(0, KEYS_SHOWN).map((entry) => row(named(entry[0]), [entry])),
    rest.length && row(h("b", counted(rest.length, "other key")), rest),
  );
}

export function showBudgets(budgets) {
  const rows = budgets.map((budget) => {
    const { key, usd: limit, per, spent_usd, is_refusing } = budget;
    const share = spentShare(budget);
    return h(
      "li.amount",
      h(
        "p",
        h("b", key ?? "Overall"),
        h("span.quiet", `${percent(share)} of ${usd(limit)} a ${per}`),
        money(spent_usd),
      ),
      meter(share, share >= 1 || is_refusing ? "bad" : share >= NEARLY_SPENT ? "warn" : "good"),
    );
  });
  const none = h(
    "li.quiet",
    "None applies. ",
    h("code", "budget: {usd: 10, per: day}"),
    " in the config caps paid backends.",
  );
  show(byId("budgets"), rows.length ? rows : none);
}
