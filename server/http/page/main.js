// Polls the coordinator. Listing the runs reads the storage, which may hang, so the status updates
// do not wait for it.
import { showJobs } from "./jobs.js";
import { ask, el, show, utc } from "./parts.js";
import { showRuns } from "./runs.js";
import { showTimeline } from "./timeline.js";

const STATUS_MS = 1000;
const RUNS_MS = 15000;

let status = null;
let runs = new Map();

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

async function updateStatus() {
  const connection = document.getElementById("connection");
  try {
    const replies = await Promise.all([ask("status", { rank_maps: "" }), ask("history")]);
    status = replies[0];
    showJobs(status, runs);
    showTimeline(status, replies[1].attempts);
    connection.textContent = `${status.draining ? "draining, " : ""}version ${status.version}, ${utc(status.time)}`;
    connection.className = status.draining ? "bad" : "";
    document.body.className = "";
  } catch (error) {
    connection.textContent = `no answer${status ? ` since ${utc(status.time)}` : ""}: ${error.message}`;
    connection.className = "bad";
    document.body.className = "stale";
  }
}

async function updateRuns() {
  try {
    const reply = await ask("runs");
    showRuns(reply);
    const found = new Map(reply.runs.map((run) => [run.path, run]));
    // A job that has only loaded so far may have a run that the catalog does not know.
    for (const { run } of status.jobs) {
      if (!run || found.has(run)) continue;
      found.set(run, (await ask("checkpoints", { run, page_size: 1 }).catch(() => null))?.run);
    }
    runs = found;
    showJobs(status, runs);
  } catch (error) {
    runs = new Map();
    show(document.getElementById("runs"), el("span.bad", `The runs cannot be listed: ${error.message}`));
  }
}

// Returns a string that changes whenever a job commits or moves to another run.
const commits = () => JSON.stringify(status.jobs.map((job) => [job.run, job.last_commit?.started_at]).sort());

let listing = false;
let listed = { at: -Infinity, after: "" };
for (;; await pause(STATUS_MS)) {
  if (document.hidden && status) continue;
  await updateStatus();
  if (!status || listing || (performance.now() < listed.at + RUNS_MS && commits() === listed.after)) continue;
  listing = true;
  listed = { at: performance.now(), after: commits() };
  updateRuns().finally(() => (listing = false));
}
