// Elements that several views share.

import { formatQuery } from "./api.js";
import { getDecision, observeDecisions, setDecision } from "./decision-store.js";
import { createElement, insertWordBreaks, setChildren } from "./dom.js";
import { formatCount, formatPercent, getEntityName, getRelationName, graph, parseReason, shortenIris } from "./graph.js";

export function formatUrl(view, parameters = {}) {
  return `#/${view}${formatQuery(parameters)}`;
}

/** `asked` is the role of the entity that the query gave, which the evidence starts from. */
export function formatEvidenceUrl({ head, relation, tail }, asked) {
  return formatUrl("evidence", { head, relation, tail, from: asked === "tail" ? asked : null });
}

export function createEntityLink(row, role, selector = "a.entity") {
  return createElement(selector, { href: formatUrl("entity", { id: row[role] }), title: row[role], dir: "auto" }, insertWordBreaks(getEntityName(row, role)));
}

export function createRelationTag(label) {
  return createElement("span.relation", { title: label }, insertWordBreaks(getRelationName(label)));
}

/** Head, relation and tail on one line. With `linked`, the entities are links. */
export function createTriple(row, { linked = false } = {}) {
  const createEnd = (role) =>
    linked ? createEntityLink(row, role) : createElement("span.entity", { title: row[role], dir: "auto" }, insertWordBreaks(getEntityName(row, role)));
  return createElement("span.triple", {}, createEnd("head"), " ", createRelationTag(row.relation), " ", createEnd("tail"));
}

/** A reason from the API, with its "-[relation]->" notation as arrows. */
export function formatReason(text) {
  return parseReason(text).map((part) => {
    if (typeof part === "string") return shortenIris(part);
    const name = getRelationName(part.relation);
    return createElement("span.step", { title: part.relation }, [`← ${name}`, `← ${name} →`, `${name} →`][part.direction + 1]);
  });
}

export function createMeter(fraction, title) {
  if (fraction == null) return createElement("span.meter");
  const bar = createElement("span.track", {}, createElement("span", { style: { width: `${100 * fraction}%` } }));
  return createElement("span.meter", { title: `${title} ${fraction.toFixed(3)}` }, formatPercent(fraction), bar);
}

export function createCard(title, subtitle, ...content) {
  const header = createElement("header", {}, createElement("h2", {}, title), subtitle && createElement("span.muted", {}, subtitle));
  return createElement("section.card", { "aria-label": title }, header, content);
}

export function createPageHeader(title, description, ...controls) {
  document.title = `${title} · ${graph.summary.name}`;
  const text = createElement("div", {}, createElement("h1", {}, title), description && createElement("p.muted", {}, description));
  return createElement("div.page-header", {}, text, controls.length > 0 && createElement("div.controls", {}, controls));
}

export function createEmptyState(title, ...details) {
  return createElement("div.state.empty", {}, createElement("strong", {}, title), details.length > 0 && createElement("p", {}, details));
}

export function createErrorState(error, retry) {
  const button = createElement("button.button", { onclick: retry }, "Try again");
  return createElement("div.state.error", { role: "alert" }, createElement("strong", {}, "The request failed"), createElement("p", {}, error.message), button);
}

/** A container that shows a loading state, then the result of `load`, or else its error with a retry button. */
export function createAsyncRegion(load, signal, loadingContent = createElement("div.skeleton", {}, Array.from({ length: 4 }, () => createElement("i")))) {
  const region = createElement("div.region");
  const fillRegion = async () => {
    region.ariaBusy = "true";
    setChildren(region, createElement("div", { role: "status", "aria-label": "Loading" }, loadingContent));
    try {
      setChildren(region, await load());
    } catch (error) {
      if (!signal.aborted) setChildren(region, createErrorState(error, fillRegion));
    }
    region.ariaBusy = "false";
  };
  fillRegion();
  return region;
}

export function createEntityList(rows) {
  const createRow = (row) => {
    const name = getEntityName(row, "entity");
    const details = [row.node_type, name !== row.entity && row.entity].filter(Boolean).join(" · ");
    const text = createElement("span.grow", {}, createElement("span.entity", { dir: "auto" }, name), details !== "" && createElement("small.truncated", {}, details));
    const count = createElement("span.muted.number", {}, formatCount(row.fact_count, "fact"));
    return createElement("a.row", { href: formatUrl("entity", { id: row.entity }), title: row.entity }, text, count);
  };
  return rows.map(createRow);
}

/** A menu that opens `view` for the chosen relation. */
export function createRelationSelect(view, selected) {
  const options = graph.relations.map(({ relation }) => createElement("option", { value: relation, selected: relation === selected }, getRelationName(relation)));
  const onchange = (event) => (location.hash = formatUrl(view, { relation: event.target.value || null }));
  return createElement("select", { "aria-label": "Relation", onchange }, createElement("option", { value: "" }, "All relations"), options);
}

/** What `pygkge update` does with a decision. */
export function createDecisionBadge({ label, known }) {
  const text = known ? (label ? "Kept" : "Removed") : label ? "Accepted" : "Rejected";
  return createElement(`span.badge.${label ? "accepted" : "rejected"}`, {}, text);
}

/** Accept and reject toggles for the triple of an API row. */
export function createDecisionToggles(row, signal) {
  const createToggle = (label, text, className) => {
    const onclick = () => setDecision(row, getDecision(row)?.label === label ? null : label);
    const button = createElement(`button.button.${className}`, { onclick }, text);
    observeDecisions(() => (button.ariaPressed = String(getDecision(row)?.label === label)), signal);
    return button;
  };
  return [createToggle(true, row.known ? "Keep" : "Accept", "accept"), createToggle(false, row.known ? "Remove" : "Reject", "reject")];
}
