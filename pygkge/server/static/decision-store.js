// Review decisions in localStorage. Each triple has its own key, so that two tabs cannot overwrite each other.

import { formatTripleKey, graph, orientTriple } from "./graph.js";

export const decisionEvents = new EventTarget();
const notifyListeners = () => decisionEvents.dispatchEvent(new Event("change"));
addEventListener("storage", notifyListeners);

const getPrefix = () => `pygkge:decision:${JSON.stringify(graph.summary.name)}:`;
const getKey = (triple) => getPrefix() + formatTripleKey(triple);

export function listDecisionKeys() {
  const prefix = getPrefix();
  return Object.keys(localStorage).filter((key) => key.startsWith(prefix));
}

/** The decision on a triple, or null. `label` is whether it is true, and `known` whether the graph had it. */
export function getDecision(triple) {
  return JSON.parse(localStorage.getItem(getKey(triple)));
}

/** Every decision as a row with its triple, newest first. */
export function listDecisions() {
  const prefixLength = getPrefix().length;
  const rows = listDecisionKeys().map((key) => {
    const [head, relation, tail] = JSON.parse(key.slice(prefixLength));
    return { head, relation, tail, ...JSON.parse(localStorage.getItem(key)) };
  });
  return rows.sort((first, second) => second.time - first.time);
}

/** Record whether the triple of an API row is true. A `label` of null deletes the decision. */
export function setDecision(row, label) {
  const { head_name, tail_name, known } = orientTriple(row);
  if (label === null) localStorage.removeItem(getKey(row));
  else {
    try {
      localStorage.setItem(getKey(row), JSON.stringify({ label, known, head_name, tail_name, time: Date.now() }));
    } catch (error) {
      decisionEvents.dispatchEvent(new Event("error"));
      throw error;
    }
  }
  notifyListeners();
}

export function clearDecisions() {
  for (const key of listDecisionKeys()) localStorage.removeItem(key);
  notifyListeners();
}

/** Call `listener` now, and after each change in any tab until `signal` aborts. */
export function observeDecisions(listener, signal) {
  decisionEvents.addEventListener("change", listener, { signal });
  listener();
}
