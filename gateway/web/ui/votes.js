// A request's vote: who was asked, and who agreed with whom. What they said is never stored.

import { dotted, h } from "./dom.js";
import { percent, sentence, usd, words } from "./format.js";

const ABSTENTIONS = { failed: "failed", rejected: "rejected by a check", cut_off: "cut off", unreadable: "unreadable" };

export function votes({ agreement, backend, cost_usd, dearest_usd, status }) {
  const { reason, reference, votes = [], audit_chance } = agreement;
  const row = (vote) =>
    h(
      "tr",
      h("th", { scope: "row" }, vote.backend),
      h("td", words(vote.role)),
      h("td", stance(vote, votes)),
      h("td", status === "ok" && vote.backend === backend && "served"),
    );
  const head = h(
    "tr",
    ["Asked", "As", "Vote", "Answer"].map((title) => h("th", title)),
  );
  return [
    h("p", agreement.outcome === "agreed" || agreement.outcome === "audited" ? reason : sentence(reason), "."),
    votes.length > 1 &&
      h(
        "div.scrolls.votes",
        { tabindex: 0, role: "group", "aria-label": "Votes" },
        h("table", h("thead", head), h("tbody", votes.map(row))),
      ),
    h(
      "p.quiet",
      dotted(
        status === "ok" ? `${usd(cost_usd)}, against ${usd(dearest_usd)} on ${reference} alone` : `Reference: ${reference}`,
        audit_chance && `an audit's chance was ${percent(audit_chance)}`,
      ),
    ),
  ];
}

function stance(vote, all) {
  if (!vote.choice) return h("span.state.faint", vote.abstained ? `none: ${ABSTENTIONS[vote.abstained]}` : "none");
  const alike = all.filter((other) => other !== vote && other.choice === vote.choice).map((other) => other.backend);
  return alike.length ? h("span.state.good", `agreed with ${alike.join(", ")}`) : h("span.state.warn", "alone");
}
