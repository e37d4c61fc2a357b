// An answer's evidence: its diagram, its list of reasons, and any conflicting fact.

import { fetchJson } from "./api.js";
import { createEmptyState, formatReason } from "./components.js";
import { createElement } from "./dom.js";
import { drawDiagram, getColumnCapacity } from "./evidence-diagram.js";
import { formatCount, formatPercent, formatTripleKey, graph } from "./graph.js";

/** The scored row of a triple, with its reasons if the run has any. `asked` is "head" or "tail". */
export async function fetchAnswer({ head, relation, tail }, asked, signal) {
  const explain = graph.summary.can_explain;
  if (asked === "tail") {
    const rows = await fetchJson("predict", { relation, tail, candidates: head, explain }, { signal });
    if (rows.length) return rows[0];
  }
  return (await fetchJson("score", {}, { body: { triples: [[head, relation, tail]], explain }, signal }))[0];
}

/** A path's triples are in order from either end. The chain always starts at the head. */
function createPathChain(answer, path) {
  const [first, , last] = path.triples[0];
  const triples = first === answer.head || last === answer.head ? path.triples : path.triples.toReversed();
  const chain = { edges: [], nodes: [] };
  let entity = answer.head;
  for (const [head, relation, tail] of triples) {
    chain.edges.push({ relation, direction: head === entity ? 1 : -1 });
    entity = head === entity ? tail : head;
    chain.nodes.push([entity]);
  }
  chain.nodes.pop();
  const caption = `Path · its rule holds ${formatPercent(path.confidence)} of the time, on ${formatCount(path.support, "fact")}`;
  return { ...chain, className: "path", text: path.path, caption, triples };
}

function createSimilarityChain(answer, { entity, triples, text, share }) {
  const isHeadSimilar = entity === answer.head && triples.every((triple) => triple[2] === answer.tail);
  const edges = [{ relation: null, direction: 0 }, { relation: answer.relation, direction: 1 }];
  const nodes = [triples.map((triple) => triple[isHeadSimilar ? 0 : 2])];
  const caption = `Similar entities · ${formatPercent(share)} of their vote`;
  return { edges: isHeadSimilar ? edges : edges.toReversed(), nodes, className: "similar", text, caption, triples };
}

/** The best reason of each type comes first, so that a narrow diagram has both types. */
function createChains(answer, excluded) {
  const isExcluded = ([head, relation, tail]) => excluded !== null && formatTripleKey({ head, relation, tail }) === formatTripleKey(excluded);
  const filterChains = (chains) => chains.filter((chain) => !chain.triples.some(isExcluded));
  const paths = filterChains(answer.paths.map((path) => createPathChain(answer, path)));
  const similar = filterChains(answer.look_alikes.map((reason) => createSimilarityChain(answer, reason)));
  const chains = [...paths.slice(0, 1), ...similar.slice(0, 1), ...paths.slice(1), ...similar.slice(1)];
  return chains.map((chain, index) => ({ ...chain, number: index + 1 }));
}

/** No reason that uses the triple `excluded` is shown. */
export async function createEvidence(answer, signal, excluded = null) {
  if (!answer.paths) {
    return createEmptyState("This run has no evidence to show", "Its model ranks alone. Add the reasoner with ", createElement("code", {}, "pygkge add-paths RUN"));
  }
  const chains = createChains(answer, excluded);
  const labels = new Set([answer.head, answer.tail, ...chains.flatMap((chain) => chain.nodes.flat())]);
  const rows = await fetchJson("entities", { entity: [...labels] }, { signal });
  const entityRows = new Map(rows.map((row) => [row.entity, row]));
  const answerChain = { edges: [{ relation: answer.relation, direction: 1 }], nodes: [], className: answer.known ? "stated" : "predicted" };

  const diagram = createElement("div.diagram", { role: "group", "aria-label": "Evidence graph" });
  let selected = chains[0];
  let drawnWidth = 0;
  const redrawDiagram = () => {
    drawnWidth = diagram.clientWidth;
    const visible = chains.slice(0, getColumnCapacity(drawnWidth) - 1);
    if (selected && !visible.includes(selected)) visible[visible.length - 1] = selected;
    buttons.forEach((button, index) => (button.ariaPressed = String(visible.includes(chains[index]))));
    drawDiagram(diagram, answer, visible.toSpliced(Math.floor(visible.length / 2), 0, answerChain), entityRows);
  };
  const buttons = chains.map((chain) => {
    const onclick = () => {
      selected = chain;
      redrawDiagram();
    };
    const text = createElement("span.grow", {}, createElement("span", {}, formatReason(chain.text)), createElement("small", {}, chain.caption));
    return createElement(`button.row.reason.${chain.className}`, { onclick, title: "Draw this reason" }, createElement("b.reason-number", {}, chain.number), text);
  });
  // The observed element has no height, so that drawing does not notify the observer again.
  const widthProbe = createElement("div");
  const observer = new ResizeObserver(() => diagram.clientWidth > 0 && diagram.clientWidth !== drawnWidth && redrawDiagram());
  observer.observe(widthProbe);
  signal.addEventListener("abort", () => observer.disconnect());

  return [
    Boolean(answer.objection) && !excluded && createElement("p.callout.warning", {}, createElement("strong", {}, "Against: "), formatReason(answer.objection)),
    Boolean(answer.node_evidence) && createElement("p.callout", {}, createElement("strong", {}, "Node data: "), answer.node_evidence),
    createElement("div.canvas", {}, widthProbe, diagram),
    chains.length ? buttons : createEmptyState("No path or similar entity gives a good reason"),
  ];
}
