// The entry point: routes the URL's fragment to a view.

import { storeToken } from "./api.js";
import { createAsyncRegion, createEmptyState } from "./components.js";
import { decisionEvents, listDecisionKeys, observeDecisions } from "./decision-store.js";
import { createElement, setChildren } from "./dom.js";
import { graph, loadGraph } from "./graph.js";
import { initializeSearchBox } from "./search-box.js";
import { renderDecisions } from "./view-decisions.js";
import { renderEntity, renderEvidence } from "./view-entity.js";
import { renderOverview, renderRules, renderSearch } from "./view-overview.js";
import { renderAudit, renderDiscover } from "./view-review.js";

/** Each takes the URL's parameters and a signal that aborts when the user leaves, and returns its elements. */
const VIEWS = new Map([
  ["overview", renderOverview],
  ["search", renderSearch],
  ["entity", renderEntity],
  ["evidence", renderEvidence],
  ["discover", renderDiscover],
  ["audit", renderAudit],
  ["rules", renderRules],
  ["decisions", renderDecisions],
]);

let controller = new AbortController();

function renderTokenForm(isRetry) {
  const input = createElement("input", { type: "password", "aria-label": "Token", required: true, pattern: "[!-~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    storeToken(input.value);
    renderRoute({ hasSubmittedToken: true });
  };
  return createElement(
    "form.card.state",
    { onsubmit },
    createElement("strong", {}, isRetry ? "That token is wrong" : "This server needs a token"),
    createElement("p", {}, "Enter the token that pygkge serve was started with."),
    createElement("div.controls", {}, input, createElement("button.button.primary", {}, "Continue")),
  );
}

function updateDecisionCount() {
  const count = listDecisionKeys().length;
  Object.assign(document.getElementById("decision-count"), { textContent: count, hidden: count === 0 });
}

function renderRoute({ hasSubmittedToken = false }) {
  controller.abort();
  const { signal } = (controller = new AbortController());
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const view = path || "overview";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.views.split(" ").includes(view) ? "page" : null;

  const loadView = async () => {
    try {
      if (!graph.summary) await loadGraph(signal);
    } catch (error) {
      if (error.status === 401) return renderTokenForm(hasSubmittedToken);
      throw error;
    }
    document.getElementById("graph-name").textContent = graph.summary.name;
    observeDecisions(updateDecisionCount, signal);
    if (!VIEWS.has(view)) return createEmptyState("There is no such page", createElement("a", { href: "#/" }, "Go to the overview"));
    return VIEWS.get(view)(Object.fromEntries(new URLSearchParams(query)), signal);
  };
  setChildren(document.querySelector("main"), createAsyncRegion(loadView, signal));
  scrollTo(0, 0);
}

decisionEvents.addEventListener("error", () => {
  const textContent = "That decision was not saved, because the browser's storage is full. Download your decisions, then clear them.";
  Object.assign(document.getElementById("storage-error"), { textContent, hidden: false });
});
addEventListener("hashchange", renderRoute);
initializeSearchBox();
renderRoute({});
