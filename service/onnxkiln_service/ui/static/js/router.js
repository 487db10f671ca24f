// Addresses: `#/` is the start page, `#/jobs/ID/TAB?…` a job with what is open and selected, and
// `#/compare/ID/ID` two jobs side by side.

let leaving = new AbortController();

export const jobAddress = (id, tab) => `#/jobs/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}`;

export const comparisonAddress = (ids) => `#/compare/${ids.map(encodeURIComponent).join("/")}`;
export const comparedIds = () => location.hash.match(/^#\/compare\/([\w-]+)\/([\w-]+)/)?.slice(1);

export function currentRoute() {
  const [, id, tab, query] = location.hash.match(/^#\/jobs\/([\w-]+)(?:\/(\w+))?(?:\?(.*))?/) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), id, tab };
}

/** Records `changes` in the address, if that is still the job's. Null removes a part. */
export function remember(job, changes) {
  const { id, tab, ...state } = { ...currentRoute(), ...changes };
  if (id !== job.id) return;
  const pairs = Object.entries(state).filter(([, value]) => value !== null);
  const query = new URLSearchParams(pairs).toString().replaceAll("%2C", ",");
  history.replaceState(null, "", jobAddress(id, tab) + (query && `?${query}`));
}

/** Lets Back return to what the job's page shows now. */
export function markInHistory(job, tab) {
  remember(job, { tab });
  history.pushState(null, "", location.href);
}

/** Ends the current page. Gives the element to fill, and a signal for when this one ends too. */
export function newPage(className, title) {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog:not(#token)")) dialog.close();
  const page = document.createElement("main");
  page.className = className;
  page.tabIndex = -1;
  const hadFocus = document.querySelector("main").contains(document.activeElement);
  document.querySelector("main").replaceWith(page);
  if (hadFocus) page.focus();
  setTitle(title);
  return { page, signal: leaving.signal };
}

export function setTitle(title) {
  document.title = title ? `${title} · onnxkiln` : "onnxkiln";
}
