// A banner for each thing that is wrong, the gravest first.

import { byId, h, show } from "./dom.js";
import { NEARLY_SPENT, spentShare } from "./costs.js";
import { count, counted, percent, prose, usd } from "./format.js";

const MOST_OF_A_KIND = 3;
const BEGINS_AGAIN = { day: "at midnight UTC", week: "on Monday", month: "next month" };

const bad = (...content) => h("p.alert.bad", ...content);
const warning = (...content) => h("p.alert.warn", ...content);

/** `failure` is why the page could not be brought up to date, if it could not. */
export function showAlerts(failure, status) {
  const kinds = status
    ? [ledger(status.ledger), config(status), status.backends.map(backend), status.budgets.map(budget), status.targets.map(target)]
    : [];
  const alerts = gravestFirst([failure && bad(failure), ...kinds.flatMap(fewOf)]);
  show(byId("alerts"), alerts);
  document.title = alerts.length ? `(${alerts.length}) Stoker` : "Stoker";
  show(byId("pulse"), failure ? "Not up to date" : "Live");
  byId("pulse").className = `state ${failure ? "bad" : "good"}`;
}

const gravestFirst = (alerts) => alerts.filter(Boolean).sort((one, other) => other.matches(".bad") - one.matches(".bad"));

function fewOf(kind) {
  const alerts = gravestFirst(kind);
  const rest = alerts.splice(MOST_OF_A_KIND).length;
  if (rest) alerts.at(-1).append(` There ${rest === 1 ? "is" : "are"} ${count(rest)} more like this.`);
  return alerts;
}

const ledger = ({ is_failing, waiting_records, dropped_records }) => [
  is_failing &&
    bad(h("b", "The ledger cannot be written"), `, so budgeted spending has stopped. Waiting: ${counted(waiting_records, "record")}.`),
  dropped_records && bad(`Dropped while the database was away: ${counted(dropped_records, "record")}.`),
];

const config = ({ config_error }) => [
  config_error && bad(h("b", "The config as last saved was refused"), `, and the one before is in force.\n${config_error}`),
];

function backend({ name, state, is_up, replicas, last_error }) {
  const why = last_error && [" ", prose(last_error.split("\n")[0].replace(/\.?$/, "."))];
  const away = replicas.filter((replica) => replica.unavailable_seconds).length;
  if (state === "down") return bad(h("b", `Backend ${name} is down.`), why);
  if (!is_up) return warning(h("b", `Backend ${name} is cooling down after failures.`), why);
  return away && warning(h("b", `Backend ${name} lacks ${away} of its ${replicas.length} replicas.`), why);
}

function budget(view) {
  const whose = view.key === null ? "The overall budget" : `The budget of key ${view.key}`;
  const spent = `${usd(view.spent_usd)} of ${usd(view.usd)} a ${view.per}`;
  const remedy = ["Raise ", h("code", "budget"), `, or it begins again ${BEGINS_AGAIN[view.per]}.`];
  if (spentShare(view) >= 1) return bad(h("b", `${whose} is spent:`), ` ${spent}. Paid calls are refused. `, remedy);
  if (view.is_refusing)
    return bad(h("b", `${whose} is spent too far to pay for the latest call:`), ` ${spent}. `, remedy);
  return spentShare(view) >= NEARLY_SPENT && warning(h("b", `${whose} is nearly spent:`), ` ${spent}.`);
}

function target({ state, route, task, key, min_acceptance, interval: [low, high] }) {
  const whose = [task && ` on task ${task}`, key && ` for key ${key}`].filter(Boolean).join("");
  return (
    state === "missed" &&
    bad(
      h("b", `Route ${route} misses its target of ${+(min_acceptance * 100).toFixed(2)}%${whose}.`),
      ` Acceptance is ${percent(low)} to ${percent(high)}. `,
      prose("Allow a stronger backend, or lower `min_acceptance`."),
    )
  );
}
