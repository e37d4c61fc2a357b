// The views of one entity and of one answer.

import { fetchJson } from "./api.js";
import {
  createAsyncRegion, createCard, createDecisionBadge, createDecisionToggles, createEmptyState, createEntityLink, createEntityList,
  createMeter, createPageHeader, createRelationTag, createTriple, formatEvidenceUrl, formatReason, formatUrl,
} from "./components.js";
import { getDecision } from "./decision-store.js";
import { createElement, setChildren } from "./dom.js";
import { createEvidence, fetchAnswer } from "./evidence.js";
import { formatCount, formatPercent, getEntityName, graph } from "./graph.js";

const PREDICTION_COUNT = 10;
const MIN_LIKELY_PROBABILITY = 0.01;
const SIMILAR_COUNT = 6;
const INITIAL_FACTS_PER_DIRECTION = 8;
const FACT_GROWTH_FACTOR = 8;
const MAX_FACTS = 10_000;

function createFactGroup(entity, { relation, fact_count }, initialFacts, signal) {
  const group = createElement("div.fact-group");
  const showFacts = (facts) => {
    const createDirection = (rows, role, arrow, title) =>
      rows.length > 0 && createElement("div.chips", {}, createElement("span.direction", { title }, arrow), rows.map((row) => createEntityLink(row, role, "a.chip")));
    const loadMore = async () => showFacts(await fetchJson("facts", { entity, relation, top: Math.min(MAX_FACTS, FACT_GROWTH_FACTOR * Math.max(1, facts.length)) }, { signal }));
    const onclick = (event) => event.target.replaceWith(createAsyncRegion(loadMore, signal));
    setChildren(
      group,
      createElement("div.group-title", {}, createRelationTag(relation), fact_count > 1 && createElement("span.muted", {}, fact_count.toLocaleString("en"))),
      createElement(
        "div.group-content",
        {},
        createDirection(facts.filter((row) => row.head === entity), "tail", "→", "This entity is the head"),
        createDirection(facts.filter((row) => row.head !== entity), "head", "←", "This entity is the tail"),
        facts.length < Math.min(fact_count, MAX_FACTS) && createElement("button.link", { onclick }, `${(fact_count - facts.length).toLocaleString("en")} more`),
      ),
    );
  };
  const byDirection = Map.groupBy(initialFacts, (row) => row.head === entity);
  showFacts([...byDirection.values()].flatMap((rows) => rows.slice(0, INITIAL_FACTS_PER_DIRECTION)));
  return group;
}

async function loadFacts(entity, signal) {
  const relations = await fetchJson("relations", { entity }, { signal });
  if (!relations.length) return createEmptyState("No facts are known");
  const top = relations.reduce((sum, row) => sum + Math.min(row.fact_count, 2 * INITIAL_FACTS_PER_DIRECTION), 0);
  const facts = Map.groupBy(await fetchJson("facts", { entity, top: Math.min(top, MAX_FACTS) }, { signal }), (row) => row.relation);
  return relations.toReversed().map((row) => createFactGroup(entity, row, facts.get(row.relation) ?? [], signal));
}

async function loadPredictions(entity, signal) {
  const fetchRows = async (asked) => {
    const rows = await fetchJson("predict", { [asked]: entity, top: PREDICTION_COUNT, explain: graph.summary.can_explain }, { signal });
    return rows.map((row) => ({ ...row, asked }));
  };
  const rows = (await Promise.all(["head", "tail"].map(fetchRows))).flat();
  rows.sort((first, second) => second.probability - first.probability);
  // A symmetric relation gives each answer in both directions, and the likelier one stands for both.
  const byPair = Map.groupBy(rows, (row) => JSON.stringify([row.relation, row.asked === "head" ? row.tail : row.head]));
  const bestRows = [...byPair.values()].map((group) => group[0]).slice(0, PREDICTION_COUNT);
  const createRow = (row) => {
    const decision = getDecision(row);
    const text = createElement("span.grow", {}, createTriple(row), Boolean(row.reason) && createElement("small.clamped", {}, formatReason(row.reason)));
    return createElement("a.row", { href: formatEvidenceUrl(row, row.asked) }, text, decision && createDecisionBadge(decision), createMeter(row.probability, "Probability"));
  };
  const { likely = [], unlikely = [] } = Object.groupBy(bestRows, (row) => (row.probability >= MIN_LIKELY_PROBABILITY ? "likely" : "unlikely"));
  const onclick = (event) => event.target.replaceWith(...unlikely.map(createRow));
  return [
    likely.length ? likely.map(createRow) : createEmptyState("No fact seems to be missing", `No candidate has a probability of ${formatPercent(MIN_LIKELY_PROBABILITY)} or more.`),
    unlikely.length > 0 && createElement("button.row.more", { onclick }, `Show ${formatCount(unlikely.length, "unlikely candidate")}`),
  ];
}

async function loadSimilarEntities(entity, signal) {
  const rows = await fetchJson("similar", { entity, top: SIMILAR_COUNT }, { signal });
  if (!rows.length) return createEmptyState("No entity is similar", "None has an edge in common with this one.");
  return rows.map((row) => {
    const details = createElement("small.truncated", {}, `${formatCount(row.shared, "edge")} in common`, row.shared > 0 && [": ", formatReason(row.shares)]);
    const text = createElement("span.grow", {}, createElement("span.entity", { dir: "auto" }, getEntityName(row, "entity")), details);
    return createElement("a.row", { href: formatUrl("entity", { id: row.entity }), title: row.entity }, text, createMeter(row.similarity, "Similarity"));
  });
}

export async function renderEntity({ id = "" }, signal) {
  let row;
  try {
    [row] = await fetchJson("entities", { entity: id }, { signal });
  } catch (error) {
    if (error.status !== 400) throw error;
    const nearest = createEntityList(await fetchJson("entities", { q: id.slice(0, 300) }, { signal }));
    return [createPageHeader("Entity not found", error.message), nearest.length > 0 && createCard("Nearest names", null, nearest)];
  }
  const { entity } = row;
  const name = getEntityName(row, "entity");
  const details = [row.node_type, name !== entity && entity, formatCount(row.fact_count, "known fact")].filter(Boolean).join(" · ");
  const createSection = (title, subtitle, load) => createCard(title, subtitle, createAsyncRegion(() => load(entity, signal), signal));
  return [
    createPageHeader(name, details),
    createElement(
      "div.columns",
      {},
      createSection("Likely missing facts", "open one for its evidence", loadPredictions),
      createElement("div.stack", {}, createSection("Known facts", null, loadFacts), createSection("Similar entities", null, loadSimilarEntities)),
    ),
  ];
}

export async function renderEvidence({ head, relation, tail, from }, signal) {
  const answer = await fetchAnswer({ head, relation, tail }, from, signal);
  const status = answer.known ? "A known fact." : `Not in the graph. The probability that it is a missing fact is ${formatPercent(answer.probability)}.`;
  const header = createPageHeader("Evidence", status, createDecisionToggles(answer, signal));
  setChildren(header.querySelector("h1"), createTriple(answer, { linked: true }));
  return [header, createCard("Evidence", "select an entity to explore it", createAsyncRegion(() => createEvidence(answer, signal), signal))];
}
