// Each backend: its state, its load, its share of the traffic, and where its weights are.

import { byId, dotted, h, meter, show } from "./dom.js";
import { bytes, compact, count, counted, money, percent, prose } from "./format.js";
import { linkTo } from "./search.js";

const TONES = { ready: "good", loading: "warn", draining: "warn", unloaded: "faint", "not in use": "faint" };

export function showBackends(backends, report) {
  const figures = new Map(Object.entries(report?.by.backend ?? {}));
  const former = [...figures.keys()].filter((name) => name && !backends.some((each) => each.name === name));
  const fate = report?.by_key ? "It was renamed or removed." : "It is on none of this key's routes now.";
  show(
    byId("backends"),
    backends.map((each) => backend(each, figures.get(each.name))),
    former.map((name) => h("li.backend", identity(name, "not in use", h("p.quiet", fate)), load("–", figures.get(name)))),
  );
}

const identity = (name, state, about) =>
  h("div.identity", h("p", linkTo({ backend: name }, h("b", name)), " ", h(`span.state.${TONES[state] ?? "bad"}`, state)), about);

function load(busy, figures) {
  const figure = (name, value) => h("div", h("dt", name), h("dd", value));
  return h(
    "dl",
    figure("Busy", busy),
    figure("Answers", count(figures?.requests ?? 0)),
    figure("Accepted", percent(figures?.acceptance)),
    figure("Spend", money(figures?.cost_usd ?? 0)),
  );
}

function backend(view, figures) {
  const state = view.is_up || view.state === "down" ? view.state : "cooling down";
  const about = dotted(
    view.engine,
    view.model?.split("/").at(-1),
    view.context && `${compact(view.context)} context`,
    view.replicas.length > 1 && counted(view.replicas.length, "replica"),
    view.restarts && counted(view.restarts, "restart"),
  );
  return h(
    "li.backend",
    identity(view.name, state, h("p.quiet", { title: view.model ?? "" }, about)),
    load([count(view.in_flight), view.waiting && ` +${count(view.waiting)} waiting`], figures),
    view.memory && placement(view.memory, view.state === "ready"),
    !view.is_up && view.last_error && h("p.note.bad", view.last_error),
    view.notes.map((note) => h("p.note.quiet", prose(note))),
  );
}

function placement(memory, isLoaded) {
  const held = (tier) => memory.allocated_bytes[tier] ?? memory.planned_bytes[tier] ?? 0;
  const [gpu, ram, disk] = [held("gpu"), held("ram"), memory.disk_bytes_per_token];
  const tier = (name, share, tone, amount) => h("div", h("p", h("span.quiet", name), amount), meter(share, tone));
  const experts =
    memory.cpu_expert_layers && `The CPU runs the experts of ${counted(memory.cpu_expert_layers, "layer")}`;
  const speed = memory.decode_tokens_per_second && `planned for ${compact(memory.decode_tokens_per_second)} tokens/s`;
  return h(
    "div.placement",
    tier("GPU", gpu / (gpu + ram), isLoaded ? "cloud" : "faint", gpu ? bytes(gpu) : "unused"),
    tier("RAM", ram / (gpu + ram), isLoaded ? "local" : "faint", ram ? bytes(ram) : "unused"),
    tier("Disk", disk / (gpu + ram), isLoaded ? "warn" : "faint", disk ? `${bytes(disk)} a token` : "unused"),
    h(
      "p.quiet",
      dotted(experts || (gpu ? "No experts are offloaded" : "It runs on the CPU"), speed, !isLoaded && "not loaded"),
    ),
  );
}
