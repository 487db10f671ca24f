// The Ace editor, loaded on first use and fitted to the page's policy and colours.

import { h, whenSized } from "../dom.js";

const LONGEST_WRAPPED_LINE = 20_000;
// For MLIR, ONNX's text syntax and JSON alike. code.css colours the tokens.
const RULES = [
  ["comment", /\/\/.*|#\s.*|#loc\d* = .*/],
  ["function", /"\w+\.[\w.]+"(?=\()/],
  ["string", /"(?:\\.|[^"\\])*"/],
  ["variable", /[%^@][\w$.#-]+/],
  ["type", /(?:tensor|memref|vector)<[^<>,]*|[#!][\w.]+/],
  ["type", /(?:index|bool|double|string|float|(?:u?i|b?f|u?int|b?float)\d+)\b/],
  ["keyword", /(?:module|return|func\.func|attributes|dense|true|false|loc)\b/],
  ["function", /[A-Z]\w*(?= ?[(<])/],
  ["number", /0x[\dA-Fa-f]+|-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?/],
  ["text", /\w+/],
];

let loading;
let failures = 0;

// Ace empties elements through innerHTML. Any real markup is still refused.
globalThis.trustedTypes?.createPolicy("default", { createHTML: (text) => text ? null : "" });

async function loadAce() {
  // A browser remembers that a module has failed to load, so each try needs another address.
  const suffix = failures ? `?try=${failures}` : "";
  const styles = h("link", { rel: "stylesheet", href: `ui/vendor/ace/ace.css${suffix}` });
  const styled = new Promise((onload, onerror) => Object.assign(styles, { onload, onerror }));
  document.head.prepend(styles);
  try {
    await Promise.all([globalThis.ace ?? import(`../../vendor/ace/ace.js${suffix}`), styled]);
    globalThis.ace.config.set("useStrictCSP", true);
    await import(`../../vendor/ace/ext-searchbox.js${suffix}`);
    return globalThis.ace;
  } catch {
    [loading, failures] = [null, failures + 1];
    styles.remove();
    throw new Error("The editor's files did not arrive.");
  }
}

/** Each function in ONNX's text: its domain and name, and where its name ends. */
function definitionsIn(text) {
  const heading = /<[^<>]*\bdomain\s*:\s*("[^"]*")[^<>]*>(?:\s|#.*)*("[^"]*"|[^\s<(]+)/g;
  return [...text.matchAll(heading)].map(({ index, 0: whole, 1: domain, 2: name }) => (
    { key: domain + name, end: index + whole.length }
  ));
}

function highlightingMode(ace) {
  const mode = new (ace.require("ace/mode/text").Mode)();
  const { TextHighlightRules } = ace.require("ace/mode/text_highlight_rules");
  mode.HighlightRules = class extends TextHighlightRules {
    $rules = { start: RULES.map(([token, regex]) => ({ token, regex })) };
  };
  return mode;
}

export class CodeEditor {
  element = h("div", { class: "code-editor" });
  #markers = [];
  #wanted = null;

  static async create(label, compile) {
    return new CodeEditor(await (loading ??= loadAce()), label, compile);
  }

  constructor(ace, label, compile) {
    this.ace = ace;
    this.editor = ace.edit(this.element, {
      showPrintMargin: false,
      showFoldWidgets: false,
      enableKeyboardAccessibility: true,
      textInputAriaLabel: label,
    });
    const bindKey = { win: "Ctrl-Enter", mac: "Command-Enter|Ctrl-Enter" };
    this.editor.commands.addCommand({ name: "compile", bindKey, exec: compile });
    this.editor.commands.removeCommand("showSettingsMenu"); // whose code is not served
    whenSized(this.element, () => {
      this.editor.resize(true);
      if (this.#wanted) this.#show(...this.#wanted);
    });
  }

  /**
   * Shows `draft`, or else `text`. `onEdit` gets each new text, or null once it is `text` again;
   * without it, the text is read-only. `problems` are {line, severity, message}, in `text`.
   */
  open({ text, draft, problems = [], onEdit }) {
    const session = this.ace.createEditSession(draft ?? text, highlightingMode(this.ace));
    this.lines = text.split("\n");
    session.setOptions({
      newLineMode: "unix",
      useWorker: false,
      wrap: this.lines.every(({ length }) => length < LONGEST_WRAPPED_LINE),
    });
    session.on("change", () => {
      const edited = session.getValue();
      onEdit(edited === text ? null : edited);
      queueMicrotask(() => this.#mark(problems));
    });
    this.editor.setSession(session);
    this.editor.setReadOnly(!onEdit);
    this.#markers = [];
    this.#mark(problems);
  }

  lock() {
    this.editor.setReadOnly(true);
  }

  /** As one more edit, which can be undone. */
  revert() {
    this.editor.setValue(this.lines.join("\n"), -1);
  }

  /** Adds a function unless one of its domain and name is there already, and goes to its body. */
  append(text) {
    const { session } = this.editor;
    const [{ key }] = definitionsIn(text);
    const find = () => definitionsIn(session.getValue()).find((each) => each.key === key);
    if (!find()) {
      const gap = session.getValue().trim() ? "\n" : "";
      session.insert({ row: session.getLength(), column: 0 }, `${gap}${text}\n`);
    }
    this.#show(session.doc.indexToPosition(find().end).row + 1, true);
  }

  /** `line` counts from 1, in the text as it was before any edit. */
  goTo(line, focus = true) {
    this.#show(this.#rowOf(line) ?? line - 1, focus);
  }

  #show(row, focus) {
    this.#wanted = this.element.clientHeight ? null : [row, focus];
    if (this.#wanted) return;
    this.editor.gotoLine(row + 1, 0, false);
    this.editor.scrollToLine(row, true, false);
    if (focus) this.editor.focus();
  }

  /** Where a line stands now; null once it has been changed. */
  #rowOf(line) {
    const { doc } = this.editor.session;
    const text = this.lines[line - 1];
    if (doc.getLine(line - 1) === text) return line - 1;
    const row = text?.trim() ? doc.getAllLines().indexOf(text) : -1;
    return row < 0 ? null : row;
  }

  #mark(problems) {
    const { session } = this.editor;
    const marks = problems
      .map(({ line, severity, message }) => ({
        row: this.#rowOf(line),
        type: severity,
        text: message,
      }))
      .filter(({ row }) => row !== null);
    session.setAnnotations(marks);
    for (const id of this.#markers) session.removeMarker(id);
    this.#markers = marks.map(({ row, type }) =>
      session.addMarker(new this.ace.Range(row, 0, row, Infinity), `${type}-line`, "fullLine")
    );
  }
}
