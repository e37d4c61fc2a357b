// The views of the whole graph: overview, search results and rules.

import { fetchJson } from "./api.js";
import {
  createAsyncRegion, createCard, createEmptyState, createEntityList, createMeter, createPageHeader, createRelationSelect,
  createRelationTag, formatReason, formatUrl,
} from "./components.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount, graph } from "./graph.js";

const OVERVIEW_ROW_COUNT = 12;
const SEARCH_ROW_COUNT = 100;

function createRelationRow({ relation, fact_count }) {
  const links = ["Discover", "Audit", "Rules"].map((view) => createElement("a", { href: formatUrl(view.toLowerCase(), { relation }) }, view));
  return createElement(
    "div.row.wrapping",
    {},
    createElement("span.grow", {}, createRelationTag(relation)),
    createElement("span.muted.number", {}, formatCount(fact_count, "fact")),
    createElement("span.links", {}, links),
  );
}

export function renderOverview(_parameters, signal) {
  const { name, model, fact_count, entity_count, relation_count } = graph.summary;
  const statistics = Object.entries({ Facts: fact_count, Entities: entity_count, Relations: relation_count, "Ranked by": model }).map(
    ([term, value]) => createElement("div.card", {}, createElement("dt", {}, term), createElement("dd", {}, value.toLocaleString("en"))),
  );
  const onclick = () => setChildren(relationList, graph.relations.map(createRelationRow));
  const relationList = createElement(
    "div",
    {},
    graph.relations.slice(0, OVERVIEW_ROW_COUNT).map(createRelationRow),
    relation_count > OVERVIEW_ROW_COUNT && createElement("button.row.more", { onclick }, `Show all ${relation_count} relations`),
  );
  const loadEntities = async () => createEntityList(await fetchJson("entities", { top: OVERVIEW_ROW_COUNT }, { signal }));
  return [
    createPageHeader(name, "Search for an entity to see what is known and what is missing, or review a relation."),
    createElement("dl.statistics", {}, statistics),
    createElement(
      "div.columns",
      {},
      createCard("Relations", null, relationList),
      createCard("Most connected entities", null, createAsyncRegion(loadEntities, signal)),
    ),
  ];
}

export function renderSearch({ q = "" }, signal) {
  const loadEntities = async () => {
    const rows = await fetchJson("entities", { q, top: SEARCH_ROW_COUNT }, { signal });
    return rows.length ? createEntityList(rows) : createEmptyState("No entity matches", "Try a shorter part of its name or id.");
  };
  return [createPageHeader(`Search for “${q}”`), createCard("Entities", "best match first", createAsyncRegion(loadEntities, signal))];
}

export function renderRules({ relation }, signal) {
  const createRuleRow = ({ rule, support, confidence }) => {
    const text = createElement("span.grow", {}, createElement("span", {}, formatReason(rule)), createElement("small", {}, `Predicts ${formatCount(support, "known fact")}`));
    return createElement("div.row", {}, text, createMeter(confidence, "Confidence"));
  };
  const loadRules = async () => {
    const rows = await fetchJson("rules", { relation }, { signal });
    return rows.length ? rows.map(createRuleRow) : createEmptyState("No rule has enough support");
  };
  return [
    createPageHeader("Rules", "Chains of relations that tend to imply another relation.", createRelationSelect("rules", relation)),
    createCard("Strongest rules", "by confidence", createAsyncRegion(loadRules, signal)),
  ];
}
