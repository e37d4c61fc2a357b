// The list of decisions, and its download.

import { sendRequest } from "./api.js";
import { createCard, createDecisionBadge, createEmptyState, createErrorState, createPageHeader, createTriple } from "./components.js";
import { clearDecisions, listDecisions, observeDecisions, setDecision } from "./decision-store.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./graph.js";

const FILE_NAME = "decisions.csv";
const MAX_LISTED_DECISIONS = 500;
const URL_LIFETIME_MILLISECONDS = 60_000;

function createDecisionRow(row) {
  const button = createElement("button.link", { onclick: () => setDecision(row, null) }, "Undo");
  return createElement("div.row", {}, createDecisionBadge(row), createElement("span.grow", {}, createTriple(row, { linked: true })), button);
}

export function renderDecisions(_parameters, signal) {
  const [content, errorRegion] = [createElement("div.stack"), createElement("div")];

  async function downloadDecisions() {
    setChildren(errorRegion);
    try {
      const body = listDecisions().toReversed().map(({ head, relation, tail, label }) => ({ head, relation, tail, label }));
      const href = URL.createObjectURL(await (await sendRequest("decisions", {}, { body })).blob());
      createElement("a", { href, download: FILE_NAME }).click();
      setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MILLISECONDS);
    } catch (error) {
      setChildren(errorRegion, createErrorState(error, downloadDecisions));
    }
  }

  const confirmClear = () => confirm("Delete all decisions on this graph from this browser?") && clearDecisions();
  const buttons = [
    createElement("button.button", { onclick: confirmClear }, "Clear all"),
    createElement("button.button.primary", { onclick: downloadDecisions }, `Download ${FILE_NAME}`),
  ];
  const instructions = createElement(
    "div.card-content",
    {},
    createElement("pre", {}, `pygkge update RUN --decisions ${FILE_NAME} --out NEW_RUN`),
    createElement("p.muted", {}, "RUN is the run or the file that you serve. The new run has the accepted facts and lacks the removed ones. It never suggests a rejected or removed fact, and does not audit a kept one."),
  );

  observeDecisions(() => {
    const decisions = listDecisions();
    for (const button of buttons) button.disabled = decisions.length === 0;
    if (!decisions.length) {
      const links = ["discover", "audit"].map((view) => createElement("a", { href: `#/${view}` }, view));
      return setChildren(content, createElement("div.card", {}, createEmptyState("No decisions yet", "Review the results of ", links[0], " or ", links[1], ".")));
    }
    const subtitle = decisions.length > MAX_LISTED_DECISIONS ? `the newest ${MAX_LISTED_DECISIONS}` : "newest first";
    const rows = decisions.slice(0, MAX_LISTED_DECISIONS).map(createDecisionRow);
    setChildren(content, createCard("Apply them", null, instructions), createCard(formatCount(decisions.length, "decision"), subtitle, rows));
  }, signal);
  return [createPageHeader("Decisions", "They are saved in this browser. The server never changes the run.", buttons), errorRegion, content];
}
