// One folder of a sandbox, and the changes that can be made to it.

import { button, byId, cell, clock, drawTable, notify, size, visible } from "./view.js";

const ROWS_MAX = 1000;

export class Files {
  /** @param {() => string} sandboxPath Throws if none is chosen. */
  constructor(cordon, sandboxPath) {
    this.cordon = cordon;
    this.sandboxPath = sandboxPath;
  }

  /** Lists the folder that is typed, after any change. */
  async show(change = async (_files, _folder) => {}) {
    const folder = byId("folder").value.trim() || ".";
    notify("files-note");
    try {
      const files = `${this.sandboxPath()}/files`;
      await change(files, folder);
      const query = new URLSearchParams({ path: folder });
      const { entries, truncated } = await this.cordon.call("GET", `${files}/list?${query}`);
      const headings = ["Name", "Size", "Changed", ""];
      // Each row stays with its own sandbox, whichever is chosen later.
      const rows = entries.slice(0, ROWS_MAX).map((entry) => ({ ...entry, files }));
      drawTable("files", rows, headings, (row) => this.toCells(row), "It is empty.");
      if (truncated || entries.length > ROWS_MAX) notify("files-note", "There are more than these.");
    } catch (error) {
      notify("files-note", error.message);
    }
  }

  makeFolder() {
    const name = prompt("The new folder's name:");
    if (!name) return;
    this.show((files, folder) =>
      this.cordon.call("POST", `${files}/mkdir`, { path: `${folder}/${name}` }),
    );
  }

  toCells({ files, name, path, type, target, size: bytes, modified_at }) {
    const enter = () => {
      byId("folder").value = path;
      this.show();
    };
    const move = async () => {
      const to = prompt("Move it to:", path);
      if (to) await this.cordon.call("POST", `${files}/move`, { from: path, to });
    };
    const remove = async () => {
      if (confirm(`Delete ${visible(path)}?`))
        await this.cordon.call("DELETE", `${files}?${new URLSearchParams({ path })}`);
    };
    return [
      cell("code", type === "dir" ? button(`${name}/`, enter) : name, target ? ` → ${target}` : ""),
      cell("tight", type === "file" ? size(bytes) : ""),
      cell("tight quiet", clock(modified_at)),
      cell(
        "tight",
        button("Move", () => this.show(move)),
        button("Delete", () => this.show(remove)),
      ),
    ];
  }
}
