// With a key, the page shows its tenant. With a link's token, it shows what can be done in one sandbox.

import { Cordon } from "./api.js";
import { runCell } from "./cells.js";
import { Files } from "./files.js";
import { verify } from "./verify.js";
import {
  appendOutput,
  button,
  byId,
  cell,
  clearOutput,
  clock,
  draw,
  drawTable,
  duration,
  element,
  notify,
  showOutput,
  size,
  visible,
} from "./view.js";

const REFRESH_INTERVAL_MS = 3000;
const WARNING_SHARE = 0.85;
/** @type {[string, string, (amount: number) => string][]} */
const QUOTAS = [
  ["sandboxes", "Sandboxes", String],
  ["memory", "Memory", size],
  ["cpus", "CPUs", String],
  ["jobs", "Jobs at once", String],
  ["rate", "Request rate", String],
  ["audit", "Audit log, a day", size],
  ["snapshot_bytes", "Snapshots", size],
];

// A fragment reaches no server and no log. It is taken out of the history at once.
if (location.hash) sessionStorage.setItem("invitation", location.hash.slice(1));
const invitation = new URLSearchParams(sessionStorage.getItem("invitation") ?? "");
const visited = invitation.get("token") && invitation.get("sandbox");
const home = new URL(".", location.href);
const cordon = new Cordon(
  home,
  visited ? invitation.get("token") : (sessionStorage.getItem("key") ?? ""),
);
history.replaceState(null, "", home);

const pathOf = (sandbox) => `v1/sandboxes/${encodeURIComponent(sandbox)}`;
const labelOf = (sandbox) => sandbox.name || sandbox.id;
const optional = (id) => byId(id).value.trim() || null;

function chosenPath() {
  const sandbox = visited || byId("target").value;
  if (!sandbox) throw new Error("Choose a sandbox, under “Run a command”.");
  return pathOf(sandbox);
}

const files = new Files(cordon, chosenPath);

function showQuotas(quotas) {
  draw("quotas", quotas, () =>
    QUOTAS.map(([name, label, show]) => {
      const { used, limit } = quotas[name];
      const bar = element("progress", limit && used / limit > WARNING_SHARE ? "bad" : "");
      Object.assign(bar, { value: limit ? used / limit : 0, ariaLabel: label });
      const rest = limit === null ? " no limit" : ` of ${show(limit)}`;
      return element(
        "div",
        "card quota",
        element("div", "", label),
        element("strong", "", show(used)),
        rest,
        bar,
      );
    }),
  );
}

/** Shows a refusal beside the sandboxes. */
async function changeSandboxes(change) {
  notify("sandbox-error");
  await change().catch((error) => notify("sandbox-error", error.message));
  await refresh();
}

async function share(sandbox) {
  const { token, expires_at } = await cordon.call("POST", `${pathOf(sandbox.id)}/tokens`, {});
  byId("shared-text").textContent =
    `This link runs commands in ${labelOf(sandbox)} alone, until ${clock(expires_at)}.`;
  byId("link").value = `${home}#${new URLSearchParams({ sandbox: sandbox.id, token })}`;
  byId("shared").hidden = false;
  byId("link").select();
}

async function remove(sandbox) {
  if (confirm(`Remove ${labelOf(sandbox)}, with its jobs and files?`))
    await cordon.call("DELETE", pathOf(sandbox.id));
}

async function takeSnapshot(sandbox) {
  const name = prompt("A name for the snapshot, or none:");
  if (name !== null)
    await cordon.call("POST", `${pathOf(sandbox.id)}/snapshots`, { name: name.trim() || null });
}

async function create(fields) {
  const { id } = await cordon.call("POST", "v1/sandboxes", fields);
  await refresh();
  byId("target").value = id;
}

async function deleteSnapshot(snapshot) {
  if (confirm(`Delete the snapshot ${labelOf(snapshot)}?`))
    await cordon.call("DELETE", `v1/snapshots/${snapshot.id}`);
}

function showSnapshots(snapshots) {
  const toCells = (snapshot) => [
    cell("code", labelOf(snapshot)),
    cell("", [snapshot.profile, snapshot.image].filter(Boolean).join(", ")),
    cell("tight", size(snapshot.size_bytes)),
    cell("tight quiet", new Date(snapshot.created_at).toLocaleString()),
    cell(
      "tight",
      button("Start", () => changeSandboxes(() => create({ snapshot: snapshot.id }))),
      button("Delete", () => changeSandboxes(() => deleteSnapshot(snapshot))),
    ),
  ];
  const headings = ["Name", "Profile", "Size", "Taken", ""];
  drawTable("snapshots", snapshots, headings, toCells, "You have none.");
}

function showSandboxes(sandboxes) {
  const fork = (sandbox) => cordon.call("POST", `${pathOf(sandbox.id)}/fork`, {});
  const labels = (sandbox) =>
    Object.entries(sandbox.labels).map((pair) => element("div", "quiet", pair.join("=")));
  const toCells = (sandbox) => [
    cell("code", labelOf(sandbox), ...labels(sandbox)),
    cell("", [sandbox.profile, sandbox.image].filter(Boolean).join(", ")),
    cell(sandbox.state === "ready" ? "tight good" : "tight quiet", sandbox.state),
    cell("tight", sandbox.limits ? size(sandbox.limits.memory) : ""),
    cell(
      "tight",
      button("Share", () => changeSandboxes(() => share(sandbox))),
      button("Snapshot", () => changeSandboxes(() => takeSnapshot(sandbox))),
      button("Fork", () => changeSandboxes(() => fork(sandbox))),
      button("Remove", () => changeSandboxes(() => remove(sandbox))),
    ),
  ];
  drawTable(
    "sandboxes",
    sandboxes,
    ["Name", "Profile", "State", "Memory", ""],
    toCells,
    "You have none.",
  );

  // One that has gone stays chosen, so that a command is refused rather than run elsewhere.
  const [chosen] = byId("target").selectedOptions;
  const choices = new Map([
    ["", "a fresh sandbox"],
    ...sandboxes.map((each) => [each.id, labelOf(each)]),
  ]);
  if (chosen) choices.set(chosen.value, chosen.text);
  draw("target", [...choices], (all) =>
    all.map(([id, label]) => new Option(label, id, false, id === chosen?.value)),
  );
}

function describeEnd({ status, exit_code }) {
  return status === "exited" ? `exit ${exit_code}` : status.replaceAll("_", " ");
}

function showActivity({ jobs, refusals }, sandboxes) {
  const names = new Map(sandboxes.map((each) => [each.id, labelOf(each)]));
  const toneOf = (job) =>
    job.status === "running" ? "quiet" : job.status === "exited" && !job.exit_code ? "good" : "bad";
  const jobCells = (job) => [
    cell("tight quiet", clock(job.started_at)),
    cell("tight code", (names.get(job.sandbox) ?? job.sandbox).slice(0, 16)),
    cell("code", [job.tool, job.command].filter(Boolean).join(" ")),
    cell(`tight ${toneOf(job)}`, describeEnd(job)),
    cell("tight quiet", job.wall_ms === null ? "" : duration(job.wall_ms)),
  ];
  const refusalCells = (refusal) => [
    cell("tight quiet", clock(refusal.time)),
    cell("tight bad", refusal.code),
    cell("", refusal.message, element("div", "code quiet", refusal.request)),
  ];
  drawTable(
    "jobs",
    jobs,
    ["Started", "Sandbox", "Command", "Result", "Took"],
    jobCells,
    "None yet.",
  );
  drawTable("refusals", refusals, ["Time", "Code", "Why"], refusalCells, "None yet.");
}

function showSignedIn(isSignedIn) {
  byId("console").hidden = !isSignedIn;
  byId("sign-in").hidden = isSignedIn;
  byId("sign-out").hidden = !isSignedIn || !cordon.key;
}

async function refresh() {
  try {
    const [tenant] = (await cordon.call("GET", "v1/status")).tenants;
    const { sandboxes } = await cordon.call("GET", "v1/sandboxes");
    showActivity(await cordon.call("GET", "v1/activity"), sandboxes);
    showSandboxes(sandboxes);
    showSnapshots((await cordon.call("GET", "v1/snapshots")).snapshots);
    showQuotas(tenant.quotas);
    byId("who").textContent = tenant.name;
    sessionStorage.setItem("key", cordon.key);
    showSignedIn(true);
    notify("outage");
  } catch (error) {
    if (error.code === "unauthenticated") {
      sessionStorage.removeItem("key");
      notify("sign-in-error", cordon.key && error.message);
      showSignedIn(false);
      byId("key").focus();
    } else {
      notify("outage", error.code ? error.message : "The server does not answer.");
    }
  }
}

async function runCommand() {
  const sandbox = visited || byId("target").value;
  const hangUp = new AbortController();
  const say = (tone, text) =>
    Object.assign(byId("verdict"), { className: `hint ${tone}`, textContent: visible(text) });
  let result;
  clearOutput();
  Object.assign(byId("cancel"), { hidden: false, onclick: () => hangUp.abort() });
  say("", "Starting…");
  try {
    const path = sandbox ? `${pathOf(sandbox)}/exec` : "v1/run";
    for await (const [name, data] of cordon.stream(
      path,
      { command: byId("command").value },
      hangUp.signal,
    )) {
      if (name === "stdout" || name === "stderr") appendOutput(name, data.data);
      else if (name === "result") result = data;
      else say("", data.message ?? "Running…");
    }
    if (!result) throw new Error("The server broke off.");
    const remarks = [`${describeEnd(result)} after ${duration(result.wall_ms)}`, result.message];
    say(
      result.status === "exited" && !result.exit_code ? "good" : "bad",
      remarks.filter(Boolean).join(": "),
    );
  } catch (error) {
    say("bad", hangUp.signal.aborted ? "cancelled" : error.message);
  }
  showOutput();
  byId("cancel").hidden = true;
  if (!visited) await refresh();
}

async function runChecks() {
  const tones = { pass: "good", skip: "quiet", fail: "bad" };
  const lineOf = ({ result, text }) => (result === "pass" ? text : `${result}: ${text}`);
  const toCells = ({ name, result, evidence }) => [
    cell(`tight ${tones[result]}`, element("strong", "", result.toUpperCase())),
    cell("tight code", name),
    cell("", ...evidence.map((each) => element("div", "", lineOf(each)))),
  ];
  const checks = [];
  const show = () => drawTable("checks", checks, ["Result", "Check", "Evidence"], toCells, "");
  const count = (wanted) => checks.filter(({ result }) => result === wanted).length;
  show();
  notify("verify-summary", "Verifying…");
  try {
    for await (const check of verify(cordon, optional("verify-profile"))) {
      checks.push(check);
      show();
    }
    const totals = `${count("pass")} passed, ${count("fail")} failed, ${count("skip")} skipped`;
    notify("verify-summary", `${totals}. On the server itself, cordon verify can try them all.`);
  } catch (error) {
    notify("verify-summary", `Not verified: ${error.message}`);
  }
}

/** One at a time: a form whose button is disabled cannot be submitted. */
function onSubmit(id, action) {
  byId(id).addEventListener("submit", async (event) => {
    const submit = event.target.querySelector("[type=submit]");
    event.preventDefault();
    submit.disabled = true;
    await action();
    submit.disabled = false;
  });
}

onSubmit("run", runCommand);
onSubmit("verify", runChecks);
onSubmit("cell", () => runCell(cordon, chosenPath));
onSubmit("list", () => files.show());
byId("mkdir").addEventListener("click", () => files.makeFolder());
onSubmit("create", () =>
  changeSandboxes(async () => {
    const [label, ...value] = optional("label")?.split("=") ?? [];
    await create({
      name: optional("name"),
      profile: optional("profile"),
      image: optional("image"),
      labels: label === undefined ? null : { [label]: value.join("=") },
    });
    byId("create").reset();
  }),
);
onSubmit("sign-in", async () => {
  cordon.key = byId("key").value.trim();
  byId("key").value = "";
  await refresh();
});
byId("sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  location.reload();
});
addEventListener("hashchange", () => location.reload());

if (visited) {
  document.body.className = "visitor";
  byId("console").hidden = false;
  Object.assign(byId("sign-out"), { hidden: false, textContent: "Leave" });
  cordon.call("GET", pathOf(visited)).then(
    (sandbox) => notify("who", `a visitor in ${labelOf(sandbox)}`),
    (error) => notify("outage", error.message),
  );
} else {
  setInterval(() => document.hidden || !byId("sign-in").hidden || refresh(), REFRESH_INTERVAL_MS);
  refresh();
}
