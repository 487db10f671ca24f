// Starts the page: addresses, the theme, and the ways to hand it a file.

import { showHome } from "./home.js";
import { showJob } from "./job.js";
import { currentRoute } from "./router.js";
import { assignRoles, submit } from "./submit.js";

const THEME_KEY = "onnxkiln.theme";

function route() {
  const { id } = currentRoute();
  if (id) showJob(id);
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
  const start = (files) => files.length && submit(assignRoles(files));
  const input = document.getElementById("model");
  input.onchange = () => {
    start(input.files);
    input.value = "";
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") start(event.dataTransfer.files);
    });
  }
}

setUpTheme();
setUpFiles();
addEventListener("hashchange", route);
route();
