// Draws an attempt's ranks as a grid with one cell for each rank, and with rings around the ranks
// that lag.
import { ask, el, moved, named, span } from "./parts.js";

const WIDTH = 1024;
// Room for the ring around a cell at the edge.
const MARGIN = 12;
// If more ranks than this lag, only the worst few get a ring. The others show by their colour
// alone.
const MOST_RINGS = 48;
const STATES = { S: "silent", M: "missing", L: "slow", D: "done" };

// Rows are a power of two long, so that the ranks of one host stay together.
function grid(ranks) {
  let columns = 32;
  while (columns < WIDTH && ranks > (columns * columns) / 4) columns *= 2;
  return { columns, rows: Math.ceil(ranks / columns), cell: WIDTH / columns };
}

export class RankMap {
  canvas = el("canvas");
  #status;
  #hovered = -1;

  constructor() {
    this.canvas.setAttribute("role", "img");
    this.canvas.onmousemove = (event) => this.#hover(event);
    this.canvas.onmouseleave = () => this.leave();
  }

  draw(status) {
    this.#status = status;
    const ranks = status.rank_map;
    const { columns, rows, cell } = grid(ranks.length);
    const [width, height] = [WIDTH + 2 * MARGIN, rows * cell + 2 * MARGIN];
    const scale = Math.ceil(devicePixelRatio);
    Object.assign(this.canvas, { width: width * scale, height: height * scale });
    this.canvas.style.width = `${width}px`;
    this.canvas.ariaLabel = status.tallies.map((tally) => `${tally.count} ${tally.state}`).join(", ");

    const theme = getComputedStyle(document.documentElement);
    const colors = {};
    for (const name of [...Object.values(STATES), "working", "card", "text"]) {
      colors[name] = theme.getPropertyValue(`--${name}`);
    }
    const pen = this.canvas.getContext("2d");
    pen.setTransform(scale, 0, 0, scale, MARGIN * scale, MARGIN * scale);
    Object.assign(pen, { font: "11px sans-serif", textAlign: "center", textBaseline: "middle" });
    const corner = (rank) => [(rank % columns) * cell, Math.floor(rank / columns) * cell];
    const side = cell >= 8 ? cell - Math.ceil(cell / 16) : cell;
    const lagging = [];
    for (let rank = 0; rank < ranks.length; ++rank) {
      const state = STATES[ranks[rank]];
      const [x, y] = corner(rank);
      const lags = state && state !== "done";
      if (lags) lagging.push(rank);
      pen.globalAlpha = state ? 1 : 0.25 + 0.05 * ranks[rank];
      pen.fillStyle = colors[state ?? "working"];
      pen.fillRect(x, y, side, side);
      pen.globalAlpha = 1;
      pen.fillStyle = lags ? colors.card : colors.text;
      if (cell >= 32) pen.fillText(rank, x + side / 2, y + side / 2);
    }
    if (cell >= 16) return;
    pen.lineWidth = 2.5;
    const ringed = lagging.length <= MOST_RINGS ? lagging : status.laggards.map(({ rank }) => rank);
    for (const rank of ringed) {
      const [x, y] = corner(rank);
      pen.strokeStyle = colors[STATES[ranks[rank]]];
      pen.beginPath();
      pen.arc(x + side / 2, y + side / 2, MARGIN - 2, 0, 2 * Math.PI);
      pen.stroke();
    }
  }

  leave() {
    if (this.#hovered >= 0) document.getElementById("tip").hidden = true;
    this.#hovered = -1;
  }

  async #hover(event) {
    const { attempt, rank_map: ranks } = this.#status;
    const { columns, cell } = grid(ranks.length);
    const zoom = (WIDTH + 2 * MARGIN) / this.canvas.clientWidth;
    const [column, row] = [event.offsetX, event.offsetY].map((at) => Math.floor((at * zoom - MARGIN) / cell));
    const rank = row * columns + column;
    if (column < 0 || column >= columns || !(rank >= 0 && rank < ranks.length)) return this.leave();
    const tip = document.getElementById("tip");
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - 300)}px`;
    tip.style.top = `${event.clientY + 14}px`;
    if (rank === this.#hovered) return;
    this.#hovered = rank;
    tip.hidden = false;
    tip.textContent = `rank ${rank}: ${STATES[ranks[rank]] ?? "working"}`;

    await new Promise((resume) => setTimeout(resume, 120));
    if (rank !== this.#hovered) return;
    const { job, launch, number } = attempt;
    const reply = await ask("ranks", { job, launch, number, page_token: rank, page_size: 1 }).catch(() => null);
    const report = reply?.ranks[0];
    if (rank !== this.#hovered || !report) return;
    tip.append(el("div", named(report.host || "host unknown")));
    if (report.state === "missing") return;
    tip.append(el("div", `${report.phase} ${moved(report)}`), `heard ${span(report.unheard_seconds)} ago`);
  }
}
