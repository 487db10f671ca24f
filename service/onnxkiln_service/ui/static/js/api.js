// The HTTP API. Addresses are relative, so that the page also works behind a path prefix.

import { announce, save } from "./dom.js";
import { replaceToken, storedToken } from "./token.js";

const UNREACHABLE = "The server cannot be reached.";
const LEAST_IN_FLIGHT = 256_000; // bytes

class ApiError extends Error {
  constructor(status, body) {
    let detail;
    try {
      detail = JSON.parse(body).detail;
    } catch { /* a proxy's error page */ }
    super(detail ?? `The server answered with status ${status}.`);
    this.status = status;
  }
}

/** Calls `send` with the headers to use, and again for as long as a token is refused. */
async function authorised(send) {
  for (;;) {
    const token = storedToken();
    const response = await send(token ? { Authorization: `Bearer ${token}` } : {});
    if (response.ok) return response;
    if (response.status !== 401) throw new ApiError(response.status, await response.text());
    await replaceToken(token);
  }
}

export function request(path, init = {}) {
  return authorised((headers) =>
    fetch(path, { ...init, headers: { ...headers, ...init.headers } }).catch(() => {
      throw new Error(UNREACHABLE);
    })
  );
}

export const json = async (path, init) => (await request(path, init)).json();
export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** Options as a query string, without those that are unset. */
export function query(options) {
  const pairs = Object.entries(options).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value])
  );
  return new URLSearchParams(pairs).toString();
}

/**
 * Starts a job. Only XMLHttpRequest reports how an upload is going. Cancelled too late to break
 * off, the upload goes on and gives its job, for the caller to remove.
 */
export async function createJob(options, form, onProgress, signal) {
  const response = await authorised((headers) =>
    new Promise((resolve, reject) => {
      const upload = new XMLHttpRequest();
      let unsent = [...form?.values() ?? []].reduce((sum, file) => sum + file.size, 0);
      upload.open("POST", `v1/jobs?${query(options)}`);
      for (const header of Object.entries(headers)) upload.setRequestHeader(...header);
      // Between two reports of progress, as much again may have left. If that is all the rest,
      // breaking off would leave a job that nobody knows of.
      let step = 0;
      const stopIfCancelled = () =>
        signal.aborted && unsent > Math.max(2 * step, LEAST_IN_FLIGHT) && upload.abort();
      upload.upload.onprogress = (event) => {
        step = unsent - (event.total - event.loaded);
        unsent -= step;
        onProgress(event);
        stopIfCancelled();
      };
      upload.onload = () => resolve(new Response(upload.response, { status: upload.status }));
      upload.onerror = upload.onabort = () => reject(new Error(UNREACHABLE));
      signal.onabort = stopIfCancelled;
      upload.send(form);
    })
  );
  return response.json();
}

/** Yields the job as it changes, until the server ends the stream. EventSource sends no token. */
export async function* jobEvents(id, signal) {
  const response = await request(`${jobPath(id)}/events`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (pending + chunk.value).split("\n");
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

export async function download(path, name) {
  const response = await request(path);
  name ??= response.headers.get("Content-Disposition").match(/"(.*)"/)[1];
  save(await response.blob(), name);
  const warning = response.headers.get("Onnxkiln-Warning");
  if (warning) announce(`This file was ${warning}.`);
}

export function highlight(language, lines) {
  return json(`ui/highlight?language=${language}`, { method: "POST", body: lines.join("\n") });
}
