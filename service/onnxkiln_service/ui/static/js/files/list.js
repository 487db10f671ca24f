// The files that a job holds, which is what sharing it shows.

import { download } from "../api.js";
import { actionButton, button, h, showDialog, table } from "../dom.js";
import { bytes } from "../format.js";
import { resubmit } from "../submit.js";

const ROLES = { original: "earlier model", functions: "library", library: "compiled library" };

export function showFiles(context) {
  const { job } = context;
  const row = ({ role, name, size, url }) => {
    const remove = () => resubmit(context, { without: [role === "functions" ? name : role] });
    return [
      actionButton(name, () => download(`.${url}`), { class: "link" }),
      ROLES[role] ?? role,
      bytes(size),
      job.own && ["inputs", "plan", "functions"].includes(role) &&
      button("Compile without", remove, { class: "link", "aria-label": `Compile without ${name}` }),
    ];
  };
  showDialog(
    "Files",
    h("form", { method: "dialog" }, [
      h("h2", {}, "Files"),
      table(["Name", "Role", "Size", ""], job.files.map(row)),
      h("div", { class: "actions" }, h("button", {}, "Close")),
    ]),
    { class: "wide" },
  );
}
