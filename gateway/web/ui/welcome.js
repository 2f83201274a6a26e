// What to do first. It stays until a request has been answered, so a refused one does not take it away.

import { address, byId, show } from "./dom.js";

const FIRST_REQUESTS = {
  chat: ["chat/completions", { messages: [{ role: "user", content: "Hello" }] }],
  embedding: ["embeddings", { input: "Hello" }],
  rerank: ["rerank", { query: "Hello", documents: ["Hello", "Goodbye"] }],
};

export function showWelcome(isWanted, { key, first_model }) {
  byId("welcome").hidden = !isWanted;
  byId("key-hint").hidden = key === null || !first_model;
  show(byId("openai-url"), address("v1").href);
  show(byId("anthropic-url"), address(".").href.slice(0, -1));
  show(
    byId("first-request"),
    first_model ? command(first_model, key) : "This key may use no model. Open the page with another.",
  );
}

function command({ name, serves }, key) {
  const [path, fields] = FIRST_REQUESTS[serves];
  const body = JSON.stringify({ model: name, ...fields }).replaceAll("'", "\\u0027");
  const lines = [`curl ${address(`v1/${path}`)}`, key !== null && '-H "x-api-key: $STOKER_API_KEY"', `-d '${body}'`];
  return lines.filter(Boolean).join(" \\\n  ");
}
