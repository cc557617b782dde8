// Shows a card for each job: whether it is saving, which checkpoint it would resume from, and which
// ranks hold it up.
import { RankMap } from "./map.js";
import { bytes, counted, diverged, el, moved, named, seconds, show, span, subject, swatch, table, utc } from "./parts.js";

const MOVING = { save: "writing", load: "reading", collective: "answering", fast_save: "writing", replication: "copying" };
const LEVELS = { local: "Local", replicated: "Replicated", durable: "Durable" };
const stateOf = (attempt) => (attempt.state === "moving" ? MOVING[attempt.kind] : attempt.state);

function badge(job) {
  const held = job.in_flight.find((status) => status.laggards.length > 0);
  const [worst] = held?.laggards ?? job.absent;
  if (worst) {
    const others = (held?.tallies[0].count ?? job.absent_count) - 1;
    const who = others > 0 ? `rank ${worst.rank} and ${counted(others, "other")} are` : `rank ${worst.rank} is`;
    return el(`span.badge.${worst.state}`, `${who} ${worst.state}`);
  }
  if (job.in_flight.length > 0) return el("span.badge", stateOf(job.in_flight[0].attempt));
  if (job.failed_saves > 0) return el("span.badge.bad", `${counted(job.failed_saves, "save")} failed`);
  if (job.last_commit?.divergence) return el("span.badge.bad", "diverged");
  const [newest] = job.tier?.checkpoints ?? [];
  if (newest) return el("span.badge.succeeded", `step ${newest.step} is ${newest.level}`);
  if (!job.last_commit) return el("span.badge.dim", "no commit yet");
  return el("span.badge.succeeded", `saved ${span(job.unsaved_seconds)} ago`);
}

function facts(job, run, now) {
  const ago = (attempt) => `${span(now - seconds(attempt.started_at) - attempt.seconds)} ago`;
  const { last_commit: commit, last_failure: failure } = job;
  const rows = [];
  const add = (label, spec, ...text) => rows.push(el("dt", label), el(spec, ...text));
  for (const { name, level, saved_at: savedAt, flushing } of job.tier?.checkpoints ?? []) {
    add(LEVELS[level], "dd", named(name), `, saved ${span(now - seconds(savedAt))} ago${flushing ? ", flushing" : ""}`);
  }
  if (job.tier?.checkpoints.every(({ level }) => level !== "durable")) {
    add(LEVELS.durable, "dd.slow", `none after ${span(job.tier.durable_age_seconds)}`);
  }
  if (commit) {
    add("Last commit", "dd", named(commit.path), `, ${ago(commit)}, ${bytes(commit.total_bytes)} in ${span(commit.seconds)}`);
  }
  if (commit?.divergence) add("Diverged", "dd.bad", ...diverged(commit.divergence));
  const resumes = job.tier ? "Falls back to" : "Resumes from";
  if (run?.latest) add(resumes, "dd", named(run.latest.path), `, committed ${utc(run.latest.committed_at)}`);
  if (run && !run.latest) add(resumes, "dd", run.error ? `unknown: ${run.error}` : "nothing");
  for (const warning of run?.warnings ?? []) add("Warning", "dd.slow", warning);
  if (failure) add("Last failure", "dd.bad.story", `${ago(failure)}: ${failure.error}`);
  return el("dl", rows);
}

function rankTable(ranks) {
  const rows = ranks.map((rank) => [
    el("b", rank.rank),
    el(`span.${rank.state}`, rank.state),
    named(rank.host || "unknown"),
    rank.phase,
    moved(rank),
    rank.state === "missing" ? "" : `${span(rank.unheard_seconds)} ago`,
  ]);
  return rows.length > 0 && table(["Rank", "State", "Host", "Phase", "Moved", "Last heard"], rows);
}

class AttemptView {
  #map = new RankMap();
  #above = el("div");
  #below = el("div.laggards");
  element = el("div.attempt", this.#above, this.#map.canvas, this.#below);

  update(status) {
    const { attempt } = status;
    const notes = [stateOf(attempt), `${span(attempt.seconds)} old`];
    if (attempt.total_bytes) notes.push(moved(attempt), `${bytes(attempt.bytes_per_second)}/s`);
    if (status.stalled_seconds >= 2) notes.push(`no progress for ${span(status.stalled_seconds)}`);
    const tallies = status.tallies.map(({ state, count }) => el("span", swatch(state), `${count.toLocaleString("en")} ${state}`));
    show(this.#above, el("b", subject(attempt)), el("span.dim", `: ${notes.join(", ")}`), el("div.legend", tallies));
    this.#map.draw(status);
    show(this.#below, rankTable(status.laggards));
  }

  close() {
    this.#map.leave();
  }
}

// Keeps one view for each item's key, in the items' order. Views are reused, so that a rank map
// under the pointer survives an update.
function arrange(parent, views, items, keyOf, View) {
  const keys = new Set(items.map(keyOf));
  for (const [key, view] of views) {
    if (keys.has(key)) continue;
    view.close();
    view.element.remove();
    views.delete(key);
  }
  return items.map((item, place) => {
    const view = views.get(keyOf(item)) ?? new View();
    views.set(keyOf(item), view);
    if (parent.children[place] !== view.element) parent.insertBefore(view.element, parent.children[place]);
    return [view, item];
  });
}

class JobView {
  #views = new Map();
  #title = el("div");
  #facts = el("div");
  #attempts = el("div");
  element = el("div.card.job", this.#title, this.#facts, this.#attempts);

  update(job, run, now) {
    const notes = [counted(job.world_size, "rank")];
    if (job.step !== null) notes.push(`at step ${job.step}${job.step_seconds >= 2 ? ` for ${span(job.step_seconds)}` : ""}`);
    if (job.save_requested) notes.push("save requested");
    notes.push(`last heard ${span(job.idle_seconds)} ago`);
    show(this.#title, el("h3", named(job.name)), badge(job), el("span.dim", notes.join(", ")));
    show(this.#facts, facts(job, run, now), job.in_flight.length === 0 && rankTable(job.absent));
    const keyOf = ({ attempt }) => `${attempt.number} ${attempt.launch}`;
    for (const [view, status] of arrange(this.#attempts, this.#views, job.in_flight, keyOf, AttemptView)) {
      view.update(status);
    }
  }

  close() {
    for (const view of this.#views.values()) view.close();
  }
}

const views = new Map();
const note = el("div.card.dim");

// Shows the jobs in `status`. `runs` maps a run's path to its summary.
export function showJobs(status, runs) {
  const parent = document.getElementById("jobs");
  note.remove();
  for (const [view, job] of arrange(parent, views, status.jobs, (job) => job.name, JobView)) {
    view.update(job, runs.get(job.run), seconds(status.time));
  }
  note.textContent = status.next_page_token ? "`shardkeep status` lists more jobs." : "No job has been heard in the last day.";
  if (status.jobs.length === 0 || status.next_page_token) parent.append(note);
}
