// Which requests are listed. The search is the address's fragment, so it can be linked to, shared and gone back from.

import { byId, h, show } from "./dom.js";
import { words } from "./format.js";

export const PAGE_SIZE = 30;
const MOST_CHOICES = 200;

const controls = [...byId("filters").elements];
const PARAMETERS = [...controls.map((control) => control.name), "before"];

/** What the address asks for now. */
export function search() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  return Object.fromEntries(given.filter(([name, value]) => value && PARAMETERS.includes(name)));
}

const fragment = (wanted) => `#${new URLSearchParams(Object.entries(wanted).filter(([, value]) => value))}`;

/** A link to the requests that match. */
export const linkTo = (wanted, ...content) => h("a.search", { href: fragment(wanted) }, ...content);

/** The choices are what the report's range has seen, and what the config has. */
export function showFilters(status, report) {
  const seen = (name) => Object.keys(report.by[name]);
  const choices = {
    status: ["ok", "failed", "cancelled"],
    backend: [...status.backends.map((each) => each.name), ...seen("backend")],
    route: [...Object.keys(status.routes), ...seen("route")],
    task: seen("task"),
    key: Object.keys(report.by_key ?? {}),
    miss_cause: report.misses.map((miss) => miss.cause),
  };
  const wanted = search();
  for (const [name, values] of Object.entries(choices)) {
    const select = controls.find((control) => control.name === name);
    const offered = [...new Set([wanted[name], ...values].filter(Boolean))].slice(0, MOST_CHOICES).sort();
    const options = offered.map((value) => h("option", { value }, name === "miss_cause" ? words(value) : value));
    show(select, select.firstElementChild, options);
    select.value = wanted[name] ?? "";
    select.hidden = !offered.length;
  }
}

/** `found` has one record more than a page, if there are older ones. It is missing if the search failed. */
export function showPaging(found) {
  const { before, ...filters } = search();
  const isFiltered = Object.keys(filters).length > 0;
  show(
    byId("paging"),
    found?.length === 0 && h("span.quiet", "No stored request matches."),
    isFiltered && linkTo({}, "Clear the filters"),
    before && linkTo(filters, "Newest"),
    found?.length > PAGE_SIZE && linkTo({ ...filters, before: found[PAGE_SIZE - 1].id }, "Older"),
  );
}

export function offerSearch(onChange) {
  const { id, retried } = byId("filters").elements;
  const follow = () => {
    id.value = search().id ?? "";
    retried.checked = search().retried === "true";
  };
  byId("filters").onchange = ({ target }) => {
    const value = target === retried && !retried.checked ? "" : target.value.trim();
    const kept = target === id ? {} : { ...search(), id: "", before: "" }; // an id is looked up by itself
    history.pushState(null, "", fragment({ ...kept, [target.name]: value }));
    window.onhashchange();
  };
  document.onclick = (event) => {
    const link = event.target.closest("a.search");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault(); // an empty fragment would scroll to the top
    history.pushState(null, "", link.href);
    window.onhashchange();
    byId("recent").scrollIntoView();
    byId("recent").focus({ preventScroll: true });
  };
  window.onhashchange = () => {
    follow();
    onChange();
  };
  follow();
}
