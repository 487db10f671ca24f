// The API token: asked for when the server wants one, and kept for the life of the tab.

const KEY = "onnxkiln.token";
let asking = null;

export const storedToken = () => sessionStorage.getItem(KEY);

export function forgetToken() {
  sessionStorage.removeItem(KEY);
}

/** Resolves once there is a token other than `refused` to try. Concurrent callers share a dialog. */
export async function replaceToken(refused) {
  if (storedToken() !== refused) return;
  asking ??= ask(refused).finally(() => asking = null);
  await asking;
}

function ask(refused) {
  const dialog = document.getElementById("token");
  const input = dialog.querySelector("input");
  dialog.querySelector(".refusal").hidden = refused === null;
  dialog.returnValue = input.value = "";
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      if (!dialog.returnValue) return reject(new Error("This server needs an API token."));
      sessionStorage.setItem(KEY, input.value.trim());
      document.getElementById("sign-out").hidden = false;
      resolve();
    };
  });
}
