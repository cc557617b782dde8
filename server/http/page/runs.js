// Shows the list of runs, and the checkpoints of each run that the user expands.
import { ask, baseName, bytes, counted, diverged, el, named, show, table, utc } from "./parts.js";

function keeps(rules) {
  if (!rules) return "all";
  const best = `best ${rules.keep_best} by ${rules.metric}`;
  const parts = [rules.keep_last && `last ${rules.keep_last}`, rules.keep_every && `every ${rules.keep_every}`, rules.keep_best && best];
  return parts.filter(Boolean).join(", ");
}

async function checkpointTable(path) {
  const checkpoints = [];
  let reply = { next_page_token: "" };
  do {
    reply = await ask("checkpoints", { run: path, page_size: 1000, page_token: reply.next_page_token });
    checkpoints.push(...reply.checkpoints);
  } while (reply.next_page_token);
  checkpoints.sort((a, b) => (b.step ?? -1) - (a.step ?? -1));
  const rows = checkpoints.map((one) => [
    named(baseName(one.path)),
    one.step,
    one.committed_at && utc(one.committed_at),
    one.id && bytes(one.total_bytes) + (Number(one.reused_bytes) ? ` (${bytes(one.reused_bytes)} reused)` : ""),
    named(Object.entries({ ...one.metrics, ...one.scores }).map(([name, value]) => `${name} ${Number(value?.toPrecision(5))}`).join(", ")),
    one.error
      ? el(`span.${one.state}`, `${one.state}: ${one.error}`)
      : [one.pinned && "pinned", one.link && "link", one.leased && "leased", one.path === reply.run.latest?.path && "latest"].filter(Boolean).join(", "),
    one.divergence && el("span.bad", diverged(one.divergence)),
  ]);
  return table(["Name", "Step", "Committed", "Size", "Metrics", "", ""], rows);
}

const views = new Map();

function viewOf(path) {
  if (!views.has(path)) {
    const view = el("details", el("summary"), el("div"));
    view.ontoggle = async () => {
      if (view.open) show(view.lastChild, await checkpointTable(path).catch((error) => el("span.bad", error.message)));
    };
    views.set(path, view);
  }
  return views.get(path);
}

export function showRuns(reply) {
  const wanted = reply.runs.map((run) => {
    const view = viewOf(run.path);
    const size = `: ${counted(run.checkpoint_count, "checkpoint")}, ${bytes(run.total_bytes)}, keeps `;
    const latest = run.latest ? [", latest ", named(baseName(run.latest.path))] : [];
    const trouble = [run.error, ...run.warnings].filter(Boolean).map((text) => el("div.bad", text));
    show(view.firstChild, el("b", named(run.path)), el("span.dim", size, named(keeps(run.retention)), latest), trouble);
    view.ontoggle();
    return view;
  });
  if (wanted.length === 0) wanted.push(el("span.dim", "None is known. `shardkeep scan` finds those that were saved before."));
  if (reply.next_page_token) wanted.push(el("span.dim", "`shardkeep scan` lists more."));
  const parent = document.getElementById("runs");
  if (wanted.length !== parent.children.length || wanted.some((view, place) => view !== parent.children[place])) {
    parent.replaceChildren(...wanted);
  }
}
