// An opened request: the decision, what was tried, and what the cache did.

import { noCachePrice } from "./costs.js";
import { dotted, h } from "./dom.js";
import { count, counted, duration, money, percent, prose, sentence, usd, words } from "./format.js";
import { votes } from "./votes.js";

export const OUTCOME_TONES = { ok: "good", accepted: "good", rejected: "warn", failed: "bad", cancelled: "faint" };

const CANDIDATE_COLUMNS = [
  ["Expected cost", (each) => h("b", money(each.expected_usd))],
  ["Prompt", (each) => count(each.prompt_tokens)],
  ["Cached", (each) => count(each.cached_tokens)],
  ["Output", (each) => count(each.output_tokens)],
  ["First token", (each) => (each.measured ? "" : "≈ ") + duration(each.first_token_seconds)],
  ["In all", (each) => (each.measured ? "" : "≈ ") + duration(each.seconds)],
  ["One attempt", (each) => money(each.cost_usd)],
  ["Per turn", (each) => money(each.turn_usd)],
  ["Passes", (each) => percent(each.p_passes)],
  ["Accepted", (each) => percent(each.p_accepted)],
  ["Verdicts", (each) => count(each.verdicts)],
];

export function why(record, excerpt) {
  const about = dotted(
    record.id,
    record.endpoint,
    record.route && `route ${record.route}`,
    record.task && `task ${record.task}`,
    record.verdict && `${record.verdict} by ${record.verdict_source}`,
    record.left_out.length && `left out: ${record.left_out.join(", ")}`,
  );
  return [
    record.error && section("Error", failure(record)),
    record.agreement && section("Vote", votes(record), exclusions(record.decision?.excluded ?? [])),
    record.decision && !record.agreement && section("Decision", decision(record.decision)),
    record.attempts.length &&
      section(
        "Attempts",
        h(
          "ol",
          record.attempts.map((each) => attempt(each, record)),
        ),
      ),
    (record.deferral || record.deferrable) && section("Tools", tools(record)),
    record.attempts.length && section("Cache", finding(record, excerpt)),
    section("Record", h("p.quiet", about)),
  ];
}

const section = (title, ...content) => h("section", h("h3", title), h("div", ...content));

/** A record from an earlier release has only the kind of its error. */
const failure = ({ error, cause, upstream_status }) =>
  h("p.bad", upstream_status && h("b", `HTTP ${upstream_status}. `), prose(cause ?? `${words(error)}.`));

function decision({ reason, candidates, excluded, rejection_cost_usd }) {
  const head = h(
    "tr",
    h("th", "As predicted"),
    CANDIDATE_COLUMNS.map(([title]) => h("th", title)),
  );
  const row = (each) =>
    h(
      "tr",
      h("th", { scope: "row" }, each.backend),
      CANDIDATE_COLUMNS.map(([, cell]) => h("td", cell(each))),
    );
  return [
    h("p", candidates.length && [h("b", candidates[0].backend), " came first: "], reason),
    candidates.length && [
      h(
        "div.scrolls",
        { tabindex: 0, role: "group", "aria-label": "Candidates" },
        h("table", h("thead", head), h("tbody", candidates.map(row))),
      ),
      h(
        "p.quiet",
        `Expected cost is that of reaching an accepted answer, with a rejected one priced at ${usd(rejection_cost_usd)}.`,
      ),
    ],
    exclusions(excluded),
  ];
}

const exclusions = (excluded) =>
  excluded.map((each) =>
    h("p", h("b", each.backend), h("span.quiet", ` was ruled out (${each.ground}): `), each.reason),
  );

function attempt(made, record) {
  const figures = dotted(
    usd(made.cost_usd),
    duration(made.seconds),
    made.first_token_seconds && `first token in ${duration(made.first_token_seconds)}`,
    made.replica && `replica ${made.replica}`,
  );
  return h(
    "li",
    h(
      "p.spaced",
      h("b", made.backend),
      h(`span.state.${OUTCOME_TONES[made.outcome]}`, made.outcome),
      h("span.quiet", figures),
    ),
    made.reason !== record.decision?.reason && h("p.quiet", `Why: ${made.reason}`),
    made.error && failure(made),
    made !== record.attempts[record.answered_by] &&
      made.cache?.lost_tokens &&
      h("p.quiet", `It missed ${count(made.cache.lost_tokens)} cached tokens: ${words(made.cache.miss_cause)}.`),
    made.deferral && h("p.quiet", round(made.deferral)),
    made.judgement && !made.deferral?.is_search && h("p", checks(made.judgement)),
  );
}

function round({ tools, shown_tools, saved_tokens, is_search }) {
  const shown = `It was shown ${shown_tools} of ${tools} tools, which is ${count(saved_tokens)} fewer tokens.`;
  return is_search ? `${shown} It searched for more.` : shown;
}

function checks({ rejected_by, why: objection, checks_passed, audited, audits = [] }) {
  const verdict = audited === undefined ? "no verdict" : audited ? "accepted" : "rejected";
  return dotted(
    checks_passed && `Passed ${counted(checks_passed, "check")}`,
    rejected_by && `Rejected by ${rejected_by}: ${objection}`,
    ...audits.map((audit) => `Audited by ${audit.backend} for ${usd(audit.cost_usd)}: ${verdict}`),
  );
}

function tools({ deferral, deferrable }) {
  const saving = (tokens, dollars) =>
    dotted(
      `${count(Math.abs(tokens))} tokens ${tokens < 0 ? "more" : "fewer"}`,
      dollars && `${usd(Math.abs(dollars))} ${dollars < 0 ? "more" : "less"}`,
    );
  if (!deferral) {
    const estimate = saving(deferrable.tokens, deferrable.usd);
    return h("p", "All were sent. With ", h("code", "defer_tools"), ", by estimate: ", estimate);
  }
  const shown = `${count(deferral.shown_tools)} of ${count(deferral.tools)} shown`;
  return h("p", dotted(shown, counted(deferral.rounds, "round"), saving(deferral.saved_tokens, deferral.saved_usd)));
}

function finding({ usage, cache, attempts, answered_by }, excerpt) {
  const counts = dotted(
    usage.cached_tokens === null
      ? "The backend did not report cached tokens"
      : `${count(usage.cached_tokens)} tokens cached`,
    cache.predicted_tokens !== null && `${count(cache.predicted_tokens)} predicted`,
    usage.cache_write_tokens && `${count(usage.cache_write_tokens)} written`,
    cache.saved_usd > 0 && `${usd(cache.saved_usd)} saved`,
    cache.repairs.length && `repaired: ${cache.repairs.map(words).join(", ")}`,
  );
  const answer = attempts[answered_by];
  const isUnpriced = answer && !answer.local && answer.cost_usd > 0 && cache.lost_tokens > 0 && !cache.lost_usd;
  const dollars = isUnpriced ? "" : ` and ${usd(cache.lost_usd)}`;
  const loss = cache.lost_tokens && `: ${count(cache.lost_tokens)} tokens${dollars} lost`;
  return [
    h("p", counts),
    cache.miss_cause &&
      h(
        "p",
        h("b", sentence(words(cache.miss_cause))),
        cache.where && [" at ", h("code", cache.where)],
        loss,
        ". ",
        h("span.quiet", cache.fix),
      ),
    isUnpriced && noCachePrice([answer.backend]),
    excerpt && h("pre.excerpt", h("del", `− ${excerpt.before}`), h("ins", `+ ${excerpt.after}`)),
  ];
}
