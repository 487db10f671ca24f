// The tabs of a job. Each is built when first shown, and the address records which one is open.

import { button, h, load } from "./dom.js";
import { currentRoute, remember } from "./router.js";

export class Tabs {
  #tabs = new Map();
  #list = h("div", { role: "tablist", onkeydown: (event) => this.#key(event) });
  element = h("div", { class: "tabs" }, this.#list);

  constructor(job) {
    this.job = job;
  }

  add(name, label, build) {
    const [tabId, panelId] = [`tab-${name}`, `panel-${name}`];
    const tab = button(label, () => this.show(name), {
      role: "tab",
      id: tabId,
      "aria-controls": panelId,
    });
    const panel = h("div", { role: "tabpanel", id: panelId, "aria-labelledby": tabId });
    this.#tabs.set(name, { tab, panel, build });
    this.#list.append(tab);
    this.element.append(panel);
  }

  /** Opens the tab of the address, or else `usual`. */
  start(usual) {
    const { tab } = currentRoute();
    this.#open(this.#tabs.has(tab) ? tab : usual);
  }

  /** `build` replaces what the tab holds. */
  show(name, build) {
    remember(this.job, { tab: name });
    if (build) this.#tabs.get(name).build = build;
    this.#open(name);
  }

  /** Makes sure that the selection can be seen. */
  showSelection() {
    if (!["graph", "stages", "edit"].includes(this.current)) this.show("graph");
    this.element.scrollIntoView({ block: "nearest" });
  }

  #open(name) {
    this.current = name;
    for (const [each, { tab, panel }] of this.#tabs) {
      tab.ariaSelected = String(each === name);
      tab.tabIndex = each === name ? 0 : -1;
      panel.hidden = each !== name;
    }
    const entry = this.#tabs.get(name);
    if (entry.build) load(entry.panel, "this view", entry.build);
    entry.build = null;
  }

  #key({ key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step) return;
    const names = [...this.#tabs.keys()];
    const name = names.at((names.indexOf(this.current) + step) % names.length);
    this.show(name);
    this.#tabs.get(name).tab.focus();
  }
}
