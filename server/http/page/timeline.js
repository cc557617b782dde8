// Shows when each job saved and loaded, and how long each phase took.
import { bytes, el, named, seconds, show, span, styled, subject, swatch, table, utc } from "./parts.js";

const PHASES = ["gathering", "planning", "moving", "committing"];
const MOST_LANES = 12;
const MOST_ROWS = 10;
const COLORS = { failed: "silent", unknown: "slow" };

function mark(attempt, start, length) {
  const ended = attempt.state === "succeeded" ? (attempt.kind === "save" ? "good" : "gathering") : "working";
  const element = styled(el("span.mark"), {
    left: `${(100 * (seconds(attempt.started_at) - start)) / length}%`,
    width: `${(100 * attempt.seconds) / length}%`,
    background: `var(--${COLORS[attempt.state] ?? ended})`,
  });
  element.title = `${el("span", subject(attempt)).textContent}: ${attempt.state}, ${span(attempt.seconds)}`;
  return element;
}

function lanes(attempts, now) {
  const start = Math.min(now - 10, ...attempts.map((attempt) => seconds(attempt.started_at)));
  const jobs = [...new Set(attempts.map((attempt) => attempt.job))].slice(0, MOST_LANES).sort();
  const lane = (job) => attempts.filter((attempt) => attempt.job === job).map((attempt) => mark(attempt, start, now - start));
  const ticks = [1, 0.75, 0.5, 0.25].map((part) => el("span", `${span(part * (now - start))} ago`));
  return [
    ...jobs.map((job) => el("div.lane", named(job), el("div.track", lane(job)))),
    el("div.lane", el("span"), el("div.axis", ticks, el("span", "now"))),
  ];
}

function rows(attempts) {
  const longest = Math.max(...attempts.map((attempt) => attempt.seconds), 1e-9);
  const phase = (attempt, name) => {
    const time = attempt.phase_seconds[name];
    const part = styled(el("span"), { width: `${(100 * time) / longest}%`, background: `var(--${name})` });
    return Object.assign(part, { title: `${name}: ${span(time)}` });
  };
  return attempts.map((attempt) => [
    utc(attempt.started_at),
    named(attempt.job),
    [...subject(attempt), el("div.bad.story", attempt.error), el("div.slow.story", attempt.warnings.join("\n"))],
    el(`span.${attempt.state}`, attempt.state),
    el("span.nowrap", bytes(attempt.done_bytes)),
    el("span.nowrap", span(attempt.seconds)),
    el("div.phases", PHASES.map((name) => phase(attempt, name))),
  ]);
}

const chart = el("div");
const list = el("div");

export function showTimeline(status, history) {
  const parent = document.getElementById("timeline");
  if (!chart.isConnected) parent.append(chart, list);
  const open = status.jobs.flatMap((job) => job.in_flight.map(({ attempt }) => attempt));
  const attempts = [...open, ...history];
  if (attempts.length === 0) return show(chart, el("span.dim", "None yet."));
  const legend = (names) => el("div.legend.dim", Object.entries(names).map(([color, name]) => el("span", swatch(color), name)));
  show(chart, lanes(attempts, seconds(status.time)), legend({ good: "saved", gathering: "loaded", silent: "failed", working: "in flight" }));
  if (history.length === 0) return show(list);
  const headings = ["Started", "Job", "What", "Result", "Size", "Time", "By phase"];
  show(list, table(headings, rows(history.slice(0, MOST_ROWS))), legend(Object.fromEntries(PHASES.map((name) => [name, name]))));
}
