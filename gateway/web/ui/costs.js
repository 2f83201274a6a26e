// Where money is lost, and how much may still be spent.

import { byId, dotted, h, meter, show } from "./dom.js";
import { compact, counted, duration, money, percent, sentence, usd, words } from "./format.js";

const MISSES_SHOWN = 4;
const NEARLY_SPENT = 0.8;

export function showMisses(misses) {
  const losses = misses.filter((miss) => miss.lost_tokens).slice(0, MISSES_SHOWN);
  const rows = losses.map((miss) => {
    const size = dotted(
      counted(miss.misses, "miss", "misses"),
      `${compact(miss.lost_tokens)} tokens`,
      miss.lost_seconds && duration(miss.lost_seconds),
    );
    return h(
      "li.amount",
      h("p", h("b", sentence(words(miss.cause))), h("span.quiet", size), money(miss.lost_usd)),
      meter(miss.lost_usd / losses[0].lost_usd, "cloud"),
      h("p.quiet", miss.fix),
    );
  });
  show(byId("misses"), rows.length ? rows : h("li.quiet", "No cached tokens were lost in this range."));
}

export function showBudgets(budgets) {
  const rows = budgets.map(({ key, usd: limit, per, spent_usd }) => {
    const share = limit ? spent_usd / limit : 1;
    return h(
      "li.amount",
      h(
        "p",
        h("b", key ?? "Overall"),
        h("span.quiet", `${percent(share)} of ${usd(limit)} a ${per}`),
        money(spent_usd),
      ),
      meter(share, share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "good"),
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
