// Asks Stoker how things stand, again and again while the page is in view.

import { showAlerts } from "./alerts.js";
import { showBackends } from "./backends.js";
import { showBudgets, showKeys, showMisses } from "./costs.js";
import { address, byId } from "./dom.js";
import { Headlines } from "./headlines.js";
import { Requests } from "./requests.js";
import { PAGE_SIZE, offerSearch, search, showFilters, showPaging } from "./search.js";
import { showWelcome } from "./welcome.js";

const REFRESH_MS = 3000;
const PATIENCE_MS = 30000;
const REST_PER_WORK = 10; // a large ledger is slow to add up, and must not be kept busy by an open tab

const range = byId("range");
const headlines = new Headlines();
const getRecord = (id) => get(`stoker/requests/${encodeURIComponent(id)}`);
const requests = new Requests(getRecord);
let timer;
let round = 0;
let lastReport;

async function get(path) {
  const response = await fetch(address(path), { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) }).catch(
    () => {
      throw new Error(`Stoker is unreachable at ${location.host}. Is “stoker serve” running? This page keeps trying.`);
    },
  );
  if (response.ok) return response.json();
  if (response.status === 404 && path.startsWith("stoker/requests/")) return null;
  if (response.status === 401) throw new Error("Stoker does not take this key. Reload the page to give another.");
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  throw new Error(body?.error?.message ?? `Stoker is unreachable: the answer was HTTP ${response.status}.`);
}

async function refresh() {
  clearTimeout(timer);
  const [thisRound, began] = [++round, performance.now()];
  if (document.hidden) return;
  const [span, wanted] = [range.querySelector(":checked").value, search()];
  const paths = ["status", `report?${span}`, `history?${span}`];
  const answers = await Promise.allSettled([...paths.map((path) => get(`stoker/${path}`)), find(wanted)]);
  if (thisRound !== round) return;
  timer = setTimeout(refresh, Math.max(REFRESH_MS, Math.min(REST_PER_WORK * (performance.now() - began), 60000)));
  draw(wanted, ...answers.map((answer) => answer.value));
  showAlerts(answers.find((answer) => answer.reason)?.reason.message, answers[0].value);
}

async function find({ id, ...filters }) {
  if (id) return [await getRecord(id)].filter(Boolean);
  return get(`stoker/requests?${new URLSearchParams({ ...filters, limit: PAGE_SIZE + 1 })}`);
}

/** Whatever could not be fetched stays as it was. */
function draw(wanted, status, report, history, found) {
  lastReport = report ?? lastReport;
  const isSearching = Object.keys(wanted).length > 0;
  if (status) {
    showBackends(status.backends, lastReport);
    showBudgets(status.budgets);
    offerPeriods(status.budgets);
  }
  if (report) {
    showMisses(report.misses);
    showKeys(report.by_key ?? {});
  }
  if (report && history) headlines.show(report, history);
  if (status && lastReport) showFilters(status, lastReport);
  if (found) requests.show(found.slice(0, PAGE_SIZE), JSON.stringify(wanted));
  if (found || isSearching) {
    showPaging(found);
    byId("recent").hidden = !(isSearching || found.length);
  }
  if (status && report && found && !isSearching) {
    const hasAnswered = report.total.requests > report.total.failed || found.some((record) => record.status === "ok");
    showWelcome(!hasAnswered && found.length <= PAGE_SIZE, status);
  }
}

/** The calendar week and month are ranges where a budget goes by them. */
function offerPeriods(budgets) {
  for (const per of ["week", "month"]) {
    const input = range.querySelector(`[value="period=${per}"]`);
    input.parentElement.hidden = !(input.checked || budgets.some((budget) => budget.per === per));
  }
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
offerSearch(refresh);
refresh();
offerThemes(byId("theme"));
