// Asks Stoker how things stand, again and again while the page is in view.

import { showBackends } from "./backends.js";
import { showBudgets, showMisses } from "./costs.js";
import { byId, h, show } from "./dom.js";
import { counted } from "./format.js";
import { Headlines } from "./headlines.js";
import { Requests } from "./requests.js";

const REFRESH_MS = 3000;
const PATIENCE_MS = 30000;
const REST_PER_WORK = 10; // a large ledger is slow to add up, and must not be kept busy by an open tab

const address = (path) => new URL(path, location.href);
const range = byId("range");
const headlines = new Headlines();
const requests = new Requests((id) => get(`stoker/requests/${encodeURIComponent(id)}`));
let timer;
let round = 0;
let figuresByBackend = {};

async function get(path) {
  const response = await fetch(address(path), { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) }).catch(
    () => {
      throw new Error(`Stoker is unreachable at ${location.host}. Is “stoker serve” running? This page keeps trying.`);
    },
  );
  if (response.ok) return response.json();
  if (response.status === 401) throw new Error("Stoker does not take this key. Reload the page to give another.");
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  throw new Error(body?.error?.message ?? `Stoker is unreachable: the answer was HTTP ${response.status}.`);
}

async function refresh() {
  clearTimeout(timer);
  const [thisRound, began] = [++round, performance.now()];
  if (document.hidden) return;
  const days = range.querySelector(":checked").value / 24;
  const paths = ["status", `report?days=${days}`, `history?days=${days}`, "requests?limit=30"];
  const answers = await Promise.allSettled(paths.map((path) => get(`stoker/${path}`)));
  if (thisRound !== round) return;
  timer = setTimeout(refresh, Math.max(REFRESH_MS, Math.min(REST_PER_WORK * (performance.now() - began), 60000)));
  draw(...answers.map((answer) => answer.value));
  warn(answers.find((answer) => answer.reason)?.reason.message, answers[0].value);
}

/** Whatever could not be fetched stays as it was. */
function draw(status, report, history, latest) {
  if (report) figuresByBackend = report.by.backend;
  if (status) showBackends(status.backends, figuresByBackend);
  if (status) showBudgets(status.budgets);
  if (report) showMisses(report.misses);
  if (report && history) headlines.show(report.total, history);
  if (latest) requests.show(latest);
  if (status && report && latest) welcome(!latest.length && !report.total.requests, Object.keys(status.routes)[0]);
}

function warn(failure, status) {
  const { is_failing, waiting_records, dropped_records } = status?.ledger ?? {};
  const alerts = [
    failure,
    status?.config_error &&
      `The config as last saved was refused, and the one before is in force.\n${status.config_error}`,
    is_failing &&
      `The ledger cannot be written, so budgeted spending has stopped. Waiting: ${counted(waiting_records, "record")}.`,
    dropped_records && `Dropped while the database was away: ${counted(dropped_records, "record")}.`,
  ];
  show(
    byId("alerts"),
    alerts.map((text) => text && h("p.alert", text)),
  );
  show(byId("pulse"), failure ? "Not up to date" : "Live");
  byId("pulse").className = `state ${failure ? "bad" : "good"}`;
}

function welcome(isEmpty, route) {
  const body = JSON.stringify({ model: route, messages: [{ role: "user", content: "Hello" }] });
  byId("welcome").hidden = !isEmpty;
  show(byId("openai-url"), address("v1").href);
  show(byId("anthropic-url"), address(".").href.slice(0, -1));
  show(byId("first-request"), `curl ${address("v1/chat/completions")} \\\n  -d '${body.replaceAll("'", "\\u0027")}'`);
}

function offerThemes(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.theme ? localStorage.theme === "dark" : system.matches);
  const apply = () => {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    button.ariaPressed = isDark();
  };
  button.onclick = () => {
    if (isDark() === system.matches) localStorage.theme = isDark() ? "light" : "dark";
    else delete localStorage.theme;
    apply();
  };
  system.onchange = apply;
  apply();
}

range.onchange = document.onvisibilitychange = refresh;
refresh();
offerThemes(byId("theme"));
