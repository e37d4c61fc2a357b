// What the page knows of the served graph, and how it displays labels.

import { fetchJson } from "./api.js";

const IRI_NAMESPACE = /\b[a-z]+:\/\/\S*[/#](?=[^\s/#\]])/g;

export const graph = { summary: null, relations: [] };
const relationNames = new Map();

/** Cut each IRI in `text` to its last segment. */
export function shortenIris(text) {
  return text.replace(IRI_NAMESPACE, "");
}

/** The shortest suffix of a path such as "/film/film/genre" that no other name in `names` ends with. */
function findUniqueSuffix(name, names) {
  const segments = name.split(/(?<=[/#])/);
  for (let count = 1; count < segments.length; count++) {
    const suffix = segments.slice(-count).join("");
    const isAmbiguous = (other) => other !== name && (other === suffix || other.endsWith(`/${suffix}`) || other.endsWith(`#${suffix}`));
    if (!names.some(isAmbiguous)) return suffix;
  }
  return name;
}

export async function loadGraph(signal) {
  const [summary, relations] = await Promise.all(["graph", "relations"].map((name) => fetchJson(name, {}, { signal })));
  const names = relations.map((row) => row.relation_name ?? row.relation);
  relations.forEach((row, index) => {
    const name = names[index];
    relationNames.set(row.relation, /^\/|:\/\//.test(name) ? findUniqueSuffix(name, names) : name);
  });
  Object.assign(graph, { summary, relations });
}

export function getRelationName(label) {
  return relationNames.get(label) ?? shortenIris(label);
}

export function isUndirected(relation) {
  return graph.summary.undirected_relations.includes(relation);
}

/** An API row in the one direction that identifies its fact: an undirected edge has its ends sorted. */
export function orientTriple(row) {
  if (!isUndirected(row.relation) || row.head <= row.tail) return row;
  return { ...row, head: row.tail, tail: row.head, head_name: row.tail_name, tail_name: row.head_name };
}

/** A string that is equal for two rows of the same fact. */
export function formatTripleKey(row) {
  const { head, relation, tail } = orientTriple(row);
  return JSON.stringify([head, relation, tail]);
}

/** Split a reason into strings and steps. A step's `direction` is 1 for "-[r]->", -1 for "<-[r]-" and 0 for "-[r]-". */
export function parseReason(text) {
  return text.split(/(<-\[.*?\]-|-\[.*?\]->?)/).map((part, index) => {
    if (index % 2 === 0) return part;
    const direction = part.startsWith("<") ? -1 : Number(part.endsWith(">"));
    return { relation: part.slice(part.indexOf("[") + 1, part.lastIndexOf("]")), direction };
  });
}

/** The display name of the entity in column `role` of an API row. */
export function getEntityName(row, role) {
  return shortenIris(row[`${role}_name`] ?? row[role]);
}

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

export function formatPercent(fraction) {
  if (fraction < 0.01) return "<1%";
  return fraction > 0.99 && fraction < 1 ? ">99%" : `${Math.round(100 * fraction)}%`;
}
