// Starts the page: addresses, the theme, and the ways to hand it a file.

import { showComparison } from "./compare/page.js";
import { announce } from "./dom.js";
import { discardAllDrafts, hasDrafts } from "./edit/drafts.js";
import { droppedFiles, takeFiles } from "./files/taking.js";
import { showHome } from "./home.js";
import { showJob, shownJob } from "./job.js";
import { comparedIds, currentRoute } from "./router.js";
import { forgetToken, storedToken } from "./token.js";

const THEME_KEY = "onnxkiln.theme";

function route() {
  const { id } = currentRoute();
  if (id) showJob(id);
  else if (comparedIds()) showComparison(comparedIds());
  else showHome();
}

function setUpTheme() {
  const root = document.documentElement;
  const toggle = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const preferred = () => system.matches ? "dark" : "light";
  const other = () => root.dataset.theme === "dark" ? "light" : "dark";
  const apply = () => {
    root.dataset.theme = localStorage.getItem(THEME_KEY) ?? preferred();
    toggle.textContent = other() === "dark" ? "Dark" : "Light";
    toggle.ariaLabel = `${toggle.textContent} theme`;
  };
  toggle.onclick = () => {
    // Choosing the system's own theme goes back to following the system.
    if (other() === preferred()) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, other());
    apply();
  };
  system.onchange = apply;
  apply();
}

function setUpFiles() {
  const start = async (files, context) => {
    try {
      // A form that is open may take them, and so keep what has been typed in it.
      const offer = new CustomEvent("files", { detail: await files, cancelable: true });
      document.querySelector("dialog[open]")?.dispatchEvent(offer);
      if (!offer.defaultPrevented) await takeFiles(offer.detail, context);
    } catch (error) {
      announce(error.message);
    }
  };
  const input = document.getElementById("model");
  input.onchange = () => {
    start([...input.files], shownJob());
    input.value = "";
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") start(droppedFiles(event.dataTransfer), shownJob());
    }, { capture: true }); // or the editor would take a file as text
  }
}

function setUpSigningOut() {
  const control = document.getElementById("sign-out");
  control.hidden = !storedToken();
  control.onclick = async () => {
    if (await hasDrafts() && !confirm("Signing out removes your edits from this browser.")) return;
    forgetToken();
    await discardAllDrafts();
    location.hash = "#/";
    location.reload();
  };
}

setUpTheme();
setUpSigningOut();
setUpFiles();
addEventListener("hashchange", route);
route();
