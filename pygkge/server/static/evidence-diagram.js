// Draws an answer's evidence: the head on top, the tail at the bottom, and one column for each reason.
// Nodes are HTML links over an SVG of edges, so they wrap, take focus and open in a new tab like any link.

import { createEntityLink } from "./components.js";
import { createElement, createSvgElement, insertWordBreaks, setChildren } from "./dom.js";
import { getRelationName, isUndirected } from "./graph.js";

const MIN_COLUMN_WIDTH = 138;
const MAX_COLUMN_WIDTH = 230;
const COLUMN_GAP = 14;
const END_HEIGHT = 38;
const NODE_HEIGHT = 38;
const GROUP_ROW_HEIGHT = 22;
const EDGE_HEIGHT = 54;
const CURVE_HEIGHT = 30;
const ARROW_LENGTH = 8;

export function getColumnCapacity(width) {
  return Math.max(2, Math.floor(width / MIN_COLUMN_WIDTH));
}

function getNodeHeight(entities) {
  return entities.length === 1 ? NODE_HEIGHT : entities.length * GROUP_ROW_HEIGHT + 10;
}

function getMinHeight(chain) {
  return chain.edges.length * EDGE_HEIGHT + chain.nodes.reduce((sum, entities) => sum + getNodeHeight(entities), 0);
}

function createBox(element, center, top, width, height) {
  const style = { left: `${center - width / 2}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` };
  return createElement("div.box", { style }, element);
}

/** `direction` is 1 for an arrowhead at the bottom, -1 for one at the top, and 0 for none. */
function createEdge(points, direction, className) {
  const [first, last] = [points[0], points.at(-1)];
  const segments = points.slice(1).map(([x, y], index) => {
    const [previousX, previousY] = points[index];
    const middle = (previousY + y) / 2;
    return `C${previousX},${middle} ${x},${middle} ${x},${y}`;
  });
  const [tipX, tipY] = direction > 0 ? last : first;
  const arrowhead = `M${tipX},${tipY} l-4.5,${-direction * ARROW_LENGTH} h9 z`;
  return createSvgElement(
    "g",
    { class: `edge ${className}` },
    createSvgElement("path", { class: "line", d: `M${first} ${segments.join(" ")}` }),
    direction !== 0 && createSvgElement("path", { class: "arrowhead", d: arrowhead }),
  );
}

/**
 * Fill `container`, whose width must be final, with the diagram.
 *
 * A chain has `edges`, each with a `relation` (null for similarity) and a `direction`; `nodes`, the lists of
 * entities between consecutive edges; a `className`; and optionally the `number` of its reason.
 * `entityRows` maps each entity's label to its API row.
 */
export function drawDiagram(container, { head, tail }, chains, entityRows) {
  const width = container.clientWidth;
  const columnWidth = Math.min(MAX_COLUMN_WIDTH, width / chains.length);
  const endWidth = Math.min(width, 280);
  const innerHeight = Math.max(...chains.map(getMinHeight));
  const innerTop = END_HEIGHT + CURVE_HEIGHT;
  const innerBottom = innerTop + innerHeight;
  const tailTop = innerBottom + CURVE_HEIGHT;
  const createLink = (label) => createEntityLink(entityRows.get(label), "entity", "a");
  const createNode = (labels, className) => createElement(`div.node.${className}`, {}, labels.map(createLink));

  const edges = [];
  const boxes = [createBox(createNode([head], "end"), width / 2, 0, endWidth, END_HEIGHT)];
  chains.forEach((chain, column) => {
    const offset = column - (chains.length - 1) / 2;
    const x = width / 2 + offset * columnWidth;
    const anchorX = width / 2 + offset * Math.min(columnWidth, endWidth / chains.length);
    const edgeHeight = EDGE_HEIGHT + (innerHeight - getMinHeight(chain)) / chain.edges.length;
    let y = innerTop;
    chain.edges.forEach(({ relation, direction }, index) => {
      const entities = chain.nodes[index];
      const points = [[x, y], [x, y + edgeHeight]];
      if (index === 0) points.unshift([anchorX, END_HEIGHT], [anchorX, END_HEIGHT + ARROW_LENGTH]);
      if (!entities) points.push([anchorX, tailTop - ARROW_LENGTH], [anchorX, tailTop]);
      edges.push(createEdge(points, isUndirected(relation) ? 0 : direction, relation === null ? "similarity" : chain.className));

      const number = index === 0 && chain.number > 0 && createElement("b.reason-number", {}, chain.number);
      const text = createElement("span", {}, relation === null ? "similar to" : insertWordBreaks(getRelationName(relation)));
      const label = createElement(`span.edge-label.${chain.className}`, { title: relation }, number, text);
      boxes.push(createBox(label, x, y, columnWidth - COLUMN_GAP, edgeHeight));
      y += edgeHeight;
      if (!entities) return;
      const height = getNodeHeight(entities);
      boxes.push(createBox(createNode(entities, entities.length > 1 ? "group" : "single"), x, y, columnWidth - COLUMN_GAP, height));
      y += height;
    });
  });
  boxes.push(createBox(createNode([tail], "end"), width / 2, tailTop, endWidth, END_HEIGHT));
  const height = tailTop + END_HEIGHT;
  container.style.height = `${height}px`;
  setChildren(container, createSvgElement("svg", { width, height, "aria-hidden": "true" }, edges), boxes);
}
