// Builds elements. Strings always become text nodes, never markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the children. Arrays are flattened; false, null and undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** A button that is busy while `action` runs, and says why if that fails. */
export function actionButton(label, action, attributes = {}) {
  const element = button(label, async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      announce(error.message);
    }
    element.ariaBusy = null;
  }, attributes);
  return element;
}

export function select(choices, value, attributes = {}) {
  const option = (choice) => h("option", { value: choice, selected: choice === value }, choice);
  return h("select", attributes, choices.map(option));
}

export function field(label, control) {
  return h("label", { class: "field" }, label, control);
}

/** A modal dialog, which leaves the page when it closes. */
export function showDialog(label, content, attributes = {}) {
  const onclose = () => dialog.remove();
  const dialog = h("dialog", { "aria-label": label, onclose, ...attributes }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export async function copy(text) {
  // Browsers offer the clipboard only to pages that are local or served over HTTPS.
  if (navigator.clipboard) return await navigator.clipboard.writeText(text);
  const holder = h("textarea", { class: "unseen" }, text);
  document.body.append(holder);
  holder.select();
  document.execCommand("copy");
  holder.remove();
}

export function save(blob, name) {
  const link = h("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function card(title, ...content) {
  return h("section", { class: "card" }, h("h2", {}, title), content);
}

export function table(headings, rows) {
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  const body = h("tbody", {}, rows.map((cells) => row("td", cells)));
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, row("th", headings)), body));
}

/** Text in which backticks enclose code. */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => index % 2 ? h("code", {}, piece) : piece);
}

export function announce(message) {
  document.querySelector(".toast")?.remove();
  const toast = h("div", { class: "toast", role: "alert", popover: "manual" }, message);
  document.body.append(toast);
  toast.showPopover(); // which puts it above any dialog
  setTimeout(() => toast.remove(), 6000);
}

export function emptyState(title, detail, ...actions) {
  return h(
    "div",
    { class: "state" },
    h("strong", {}, title),
    detail && h("p", {}, detail),
    actions,
  );
}

export function loadingState(message) {
  return h("div", { class: "state", role: "status" }, h("span", { class: "spinner" }), message);
}

export function failureState(title, error, ...actions) {
  const state = emptyState(title, error.message, actions);
  state.role = "alert";
  state.classList.add("failure");
  return state;
}

/** Fills `container` with what `produce` gives, showing the wait and any failure on the way. */
export async function load(container, subject, produce) {
  const waiting = loadingState(`Loading ${subject}…`);
  fill(container, waiting);
  let content;
  try {
    content = await produce();
  } catch (error) {
    const retry = button("Try again", () => load(container, subject, produce));
    content = failureState(`Could not load ${subject}`, error, retry);
  }
  // A later load may have taken the container over meanwhile.
  if (waiting.parentNode === container) fill(container, content);
}

/** Calls `callback` whenever `element` gains a size: when it is first shown, or resized. */
export function whenSized(element, callback) {
  new ResizeObserver(() => element.clientWidth && callback()).observe(element);
}
