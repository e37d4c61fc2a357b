// The review queues of discover and audit: a list, the selected row's evidence, and keyboard decisions.

import { fetchJson, sendRequest } from "./api.js";
import {
  createAsyncRegion, createDecisionBadge, createEmptyState, createMeter, createPageHeader, createRelationSelect, createTriple,
  formatReason, formatUrl,
} from "./components.js";
import { getDecision, observeDecisions, setDecision } from "./decision-store.js";
import { bindKeys, createElement, setChildren } from "./dom.js";
import { createEvidence, fetchAnswer } from "./evidence.js";
import { formatCount, formatPercent, graph } from "./graph.js";

const INITIAL_TOP = 100;
const MAX_TOP = 1000;
/** On a larger graph, a job over all relations takes minutes, so it waits for the user to ask for it. */
const MAX_AUTOSTART_FACTS = 20_000;

/** The triple that an audit row proposes instead, or null. */
function getReplacement(row) {
  if (!row.replace) return null;
  const { head, relation, tail, head_name, tail_name } = row;
  return { head, relation, tail, head_name, tail_name, [row.replace]: row.replacement, [`${row.replace}_name`]: row.replacement_name, known: false };
}

async function loadDiscoverDetails(row, signal) {
  return createEvidence(await fetchAnswer(row, "head", signal), signal);
}

async function loadAuditDetails(row, signal) {
  const replacement = getReplacement(row);
  const answer = await fetchAnswer(replacement ?? row, row.replace === "head" ? "tail" : "head", signal);
  const caption = replacement
    ? [answer.known ? "Already in the graph: " : "Likelier: ", createTriple(replacement, { linked: true }), ` (${formatPercent(row.replacement_probability)}). Its evidence:`]
    : "No replacement is likelier. The evidence for the fact:";
  // The diagram shows the evidence for the replacement.
  const reason = answer.paths ? row.reason.replace(/(^|; )for the replacement: .*/s, "") : row.reason;
  return [
    reason !== "" && createElement(row.probability > 0.5 ? "p.callout" : "p.callout.warning", {}, createElement("strong", {}, "Finding: "), formatReason(reason)),
    createElement("p.caption", {}, caption),
    await createEvidence(answer, signal, row),
  ];
}

const DISCOVER = {
  view: "discover",
  title: "Discover",
  description: "The likeliest missing facts. Accept the true ones, and reject the false ones.",
  actionNames: ["Accept", "Reject"],
  known: false,
  loadDetails: loadDiscoverDetails,
};
const AUDIT = {
  view: "audit",
  title: "Audit",
  description: "The facts likeliest to be wrong, with the probability that the other facts give each.",
  actionNames: ["Keep", "Remove"],
  known: true,
  loadDetails: loadAuditDetails,
};

function createQueue(mode, rows, callouts, parameters, signal) {
  const [list, panel, tally] = ["div.queue-list", "section.card.queue-panel", "span.muted"].map((selector) => createElement(selector));
  const undoStack = [];
  let selectedIndex;
  let panelController = new AbortController();
  signal.addEventListener("abort", () => panelController.abort());

  const badges = rows.map(() => createElement("span.status"));
  const items = rows.map((row, index) => {
    const text = createElement("span.grow", {}, createTriple(row));
    return createElement("button.row", { onclick: () => selectRow(index), tabindex: -1 }, text, badges[index], createMeter(row.probability, "Probability"));
  });
  setChildren(list, items);

  /** Apply [triple, label] pairs as one undoable step, then select the next undecided row. */
  function applyDecisions(changes) {
    undoStack.push({ index: selectedIndex, previous: changes.map(([triple]) => [triple, getDecision(triple)?.label ?? null]) });
    for (const [triple, label] of changes) setDecision(triple, label);
    const nextIndex = rows.findIndex((row, index) => index > selectedIndex && !getDecision(row));
    if (nextIndex >= 0) selectRow(nextIndex);
  }

  /** Set the selected row's label. `isReplaced` also accepts its replacement, which any other decision withdraws. */
  function decideRow(label, isReplaced = false) {
    const row = rows[selectedIndex];
    const replacement = getReplacement(row);
    if (isReplaced && !replacement) return;
    const wasReplaced = replacement && getDecision(row)?.label === false && getDecision(replacement)?.label;
    applyDecisions([[row, label], ...(isReplaced || wasReplaced ? [[replacement, isReplaced || null]] : [])]);
  }

  function undoDecision() {
    const step = undoStack.pop();
    if (!step) return;
    for (const [triple, label] of step.previous) setDecision(triple, label);
    selectRow(step.index);
  }

  // A held key must not decide rows that the user has not seen.
  const ignoreRepeat = (action) => (event) => event.repeat || action();
  const actions = {
    a: ignoreRepeat(() => decideRow(true)),
    r: ignoreRepeat(() => decideRow(false)),
    s: ignoreRepeat(() => decideRow(false, true)),
    u: undoDecision,
    j: () => selectRow(selectedIndex + 1),
    k: () => selectRow(selectedIndex - 1),
  };
  bindKeys({ ...actions, arrowdown: actions.j, arrowup: actions.k }, signal);

  const createAction = (key, text, className) =>
    createElement(`button.button.${className}`, { onclick: actions[key], "aria-keyshortcuts": key }, text, createElement("kbd", { "aria-hidden": "true" }, key.toUpperCase()));
  const buttons = {
    accept: createAction("a", mode.actionNames[0], "accept"),
    reject: createAction("r", mode.actionNames[1], "reject"),
    replace: createAction("s", "Replace", "replace"),
    undo: createAction("u", "Undo", "undo"),
  };
  const [heading, details] = [createElement("h2", { "aria-live": "polite" }), createElement("div.queue-details")];
  setChildren(panel, createElement("header", {}, heading), details, createElement("footer.controls", {}, Object.values(buttons)));

  function updateButtons() {
    const label = getDecision(rows[selectedIndex])?.label;
    buttons.accept.ariaPressed = String(label === true);
    buttons.reject.ariaPressed = String(label === false);
    buttons.replace.hidden = !rows[selectedIndex].replace;
    buttons.undo.disabled = undoStack.length === 0;
  }

  function selectRow(requestedIndex) {
    const index = Math.max(0, Math.min(rows.length - 1, requestedIndex));
    if (index === selectedIndex) return updateButtons();
    if (selectedIndex !== undefined) items[selectedIndex].ariaCurrent = null;
    selectedIndex = index;
    items[index].ariaCurrent = "true";
    history.replaceState(null, "", formatUrl(mode.view, { ...parameters, row: index + 1 }));
    requestAnimationFrame(() => {
      const { offsetTop, offsetHeight } = items[index];
      const margin = Math.max(0, Math.min(offsetHeight, (list.clientHeight - offsetHeight) / 2));
      list.scrollTop = Math.max(Math.min(list.scrollTop, offsetTop - margin), offsetTop + offsetHeight + margin - list.clientHeight);
    });
    panelController.abort();
    const panelSignal = (panelController = new AbortController()).signal;
    setChildren(heading, createTriple(rows[index], { linked: true }));
    setChildren(details, createAsyncRegion(() => mode.loadDetails(rows[index], panelSignal), panelSignal));
    updateButtons();
  }

  const rowNumber = Number.parseInt(parameters.row);
  selectRow(rowNumber ? rowNumber - 1 : rows.findIndex((row) => !getDecision(row)));
  observeDecisions(() => {
    const decisions = rows.map(getDecision);
    decisions.forEach((decision, index) => setChildren(badges[index], decision && createDecisionBadge(decision)));
    tally.textContent = `${decisions.filter(Boolean).length} of ${rows.length} reviewed`;
    updateButtons();
  }, signal);

  if (rows.length === INITIAL_TOP && !parameters.top) {
    list.append(createElement("a.row.more", { href: formatUrl(mode.view, { ...parameters, row: null, top: MAX_TOP }) }, `Show up to ${MAX_TOP.toLocaleString("en")}`));
  }
  const keyHint = createElement("span.key-hint.muted", {}, createElement("kbd", {}, "↑"), createElement("kbd", {}, "↓"), "to move");
  return createElement("div.queue", {}, createElement("section.card.queue-items", {}, createElement("header", {}, tally, keyHint), callouts, list), panel);
}

function renderReview(mode, parameters, signal) {
  const header = createPageHeader(mode.title, mode.description, createRelationSelect(mode.view, parameters.relation));
  if (!parameters.relation && !parameters.all && graph.summary.fact_count > MAX_AUTOSTART_FACTS) {
    const link = createElement("a", { href: formatUrl(mode.view, { all: true }) }, "run it on all relations");
    return [header, createElement("div.card", {}, createEmptyState("Choose a relation above", "Or ", link, ", which can take many minutes on a graph of this size."))];
  }
  const request = { relation: parameters.relation, top: parameters.top ?? INITIAL_TOP };
  const [bar, status] = [createElement("progress"), createElement("p", {}, "Starting")];
  const onProgress = ({ state, completed, total, unit, elapsed_seconds }) => {
    if (total) Object.assign(bar, { max: total, value: completed });
    const units = unit === "query" ? "queries" : `${unit}s`;
    const counts = total ? `${completed.toLocaleString("en")} of ${formatCount(total, unit, units)}` : "Preparing";
    status.textContent = state === "queued" ? "Waiting for an earlier job" : `${counts} · ${Math.round(elapsed_seconds)} s`;
  };
  const cancelJob = () => {
    // Leaving the view stops the polling, which would otherwise start the job again.
    signal.addEventListener("abort", () => sendRequest(mode.view, request, { method: "DELETE" }));
    location.hash = "#/";
  };
  const loadQueue = async () => {
    let callouts;
    const onWarnings = (warnings) => (callouts = warnings.map((text) => createElement("p.callout.warning.job-warning", {}, text)));
    const rows = await fetchJson(mode.view, request, { signal, onProgress, onWarnings });
    if (signal.aborted || !rows.length) return createEmptyState("There is nothing to review", "Choose another relation.");
    return createQueue(mode, rows.map((row) => ({ ...row, known: mode.known })), callouts, parameters, signal);
  };
  const note = createElement("small", {}, "This is computed once, and continues if you leave the page.");
  const cancelButton = createElement("button.button", { onclick: cancelJob }, "Cancel");
  const progress = createElement("div.card.state", {}, createElement("strong", {}, `Running ${mode.view}`), bar, status, note, cancelButton);
  return [header, createAsyncRegion(loadQueue, signal, progress)];
}

export const renderDiscover = (parameters, signal) => renderReview(DISCOVER, parameters, signal);
export const renderAudit = (parameters, signal) => renderReview(AUDIT, parameters, signal);
