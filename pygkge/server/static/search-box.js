// The search box in the top bar: an ARIA combobox with suggestions.

import { fetchJson } from "./api.js";
import { createEntityList, formatUrl } from "./components.js";
import { bindKeys, createElement, setChildren } from "./dom.js";

const DEBOUNCE_MILLISECONDS = 70;
const SUGGESTION_COUNT = 8;

export function initializeSearchBox() {
  const [form, input, listbox] = ["search-form", "search-input", "search-options"].map((id) => document.getElementById(id));
  let options = [];
  let activeIndex = -1;
  let controller = new AbortController();
  let timer;

  function activateOption(index) {
    activeIndex = index;
    options.forEach((option, other) => (option.ariaSelected = String(other === index)));
    input.setAttribute("aria-activedescendant", options[index]?.id ?? "");
  }

  function cancelRequest() {
    clearTimeout(timer);
    controller.abort();
    controller = new AbortController();
    activateOption(-1);
  }

  function closeListbox() {
    cancelRequest();
    options = [];
    listbox.hidden = true;
    input.ariaExpanded = "false";
  }

  async function showSuggestions() {
    const { signal } = controller;
    let message = "No entity matches";
    const rows = await fetchJson("entities", { q: input.value, top: SUGGESTION_COUNT }, { signal }).catch((error) => {
      message = error.message;
      return [];
    });
    if (signal.aborted) return;
    options = createEntityList(rows).map((option, index) => Object.assign(option, { id: `option-${index}`, role: "option", tabIndex: -1 }));
    setChildren(listbox, options.length ? options : createElement("p.row.muted", {}, message));
    activateOption(-1);
    listbox.hidden = false;
    input.ariaExpanded = "true";
  }

  function resetInput() {
    input.value = "";
    input.blur();
  }

  input.addEventListener("input", () => {
    if (!input.value.trim()) return closeListbox();
    cancelRequest();
    timer = setTimeout(showSuggestions, DEBOUNCE_MILLISECONDS);
  });
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") input.blur();
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    activateOption(Math.max(-1, Math.min(options.length - 1, activeIndex + step)));
  });
  input.addEventListener("blur", closeListbox);
  listbox.addEventListener("mousedown", (event) => event.preventDefault()); // A blur would hide the link before its click.
  listbox.addEventListener("click", resetInput);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = options[activeIndex]?.hash ?? formatUrl("search", { q: input.value });
    resetInput();
  });
  addEventListener("hashchange", resetInput);
  bindKeys({ "/": () => input.focus() });
}
