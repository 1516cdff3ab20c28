// A run's chart. The page holds the bars, and Plotly is given only what the view can show.
const ARRAYS = { f8: Float64Array, f4: Float32Array, i4: Int32Array, i2: Int16Array, u1: Uint8Array };
const BUCKETS = 700; // each is drawn as its lowest and its highest bar
const MOST_MARKS = 400;
const FILLS_A_PAGE = 12;

function unpack(packed) {
  const columns = {};
  for (const [name, { type, id }] of Object.entries(packed)) {
    const text = atob(document.getElementById(id).textContent), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    columns[name] = new ARRAYS[type](bytes.buffer);
  }
  return columns;
}

// The first index whose value is `value` or more.
function search(sorted, value) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const range = (first, end) => Array.from({ length: Math.max(0, end - first) }, (_, i) => first + i);

// The rows to draw. Each is a real bar, so no line shows a value that never was.
function extremes(values, first, end) {
  const step = Math.ceil((end - first) / BUCKETS);
  if (step <= 2) return range(first, end);
  const rows = [first];
  for (let start = first; start < end; start += step) {
    let low = start, high = start;
    for (let row = start + 1; row < Math.min(start + step, end); row++) {
      if (values[row] < values[low]) low = row;
      if (values[row] > values[high]) high = row;
    }
    rows.push(Math.min(low, high), Math.max(low, high));
  }
  return [...rows, end - 1];
}

// Times are the zone's own clock, written as if they were UTC, so the browser's zone has no say.
const isoTime = (ms) => new Date(ms).toISOString().slice(0, -1).replace("T", " ");
const formatter = (options) => {
  const format = new Intl.NumberFormat("en-US", { signDisplay: "negative", ...options });
  return (value) => (Number.isFinite(value) ? format.format(value) : "n/a");
};
const exact = formatter({ maximumSignificantDigits: 12 });
const rounded = formatter({ maximumSignificantDigits: 6 });
const ratio = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const percent = formatter({ style: "percent", maximumFractionDigits: 2 });
const money = (value) => (Math.abs(value) >= 1 || !value ? ratio(value) : rounded(value));
const TOOLTIP = [
  ["Price", "close", exact],
  ["Target", "target", rounded],
  ["Position", "position", exact],
  ["Share of equity", "exposure", percent],
  ["Equity", "equity", money],
  ["Buy and hold", "market", rounded],
  ["Trend", "trend", rounded],
  ["Equal-risk long", "equal-risk long", rounded],
  ["Drawdown", "drawdown", percent],
  ["Sharpe ratio", "sharpe", ratio],
  ["Costs so far", "costs", rounded],
];

// Cells are set as text, since they can hold a user's words.
function fillTable(body, rows) {
  body.replaceChildren();
  for (const [label, ...cells] of rows) {
    const row = body.insertRow();
    row.appendChild(document.createElement("th")).textContent = label;
    for (const cell of cells) row.insertCell().textContent = cell;
  }
}

class Timeline {
  constructor(chart, run) {
    Object.assign(this, { chart, run, bars: unpack(run.bars), fills: unpack(run.fills) });
    this.part = (name) => chart.closest(".timeline").querySelector(name);
    // When the clocks go back an hour repeats, and its bars are squeezed in so that x still rises.
    const x = (this.x = this.bars.local_ms.slice());
    for (let i = 1; i < x.length; i++) if (x[i] <= x[i - 1]) x[i] = x[i - 1] + run.interval_ms / 2;
    const margin = Math.max(run.interval_ms / 2, (x.at(-1) - x[0]) / 200);
    this.whole = [x[0] - margin, x.at(-1) + margin];
  }

  async draw(layout, config) {
    const { data } = this.run;
    this.look(...this.whole);
    for (const trace of data) Object.assign(trace, this.points(trace.meta));
    for (const [name, axis] of Object.entries(layout)) {
      if (name.startsWith("xaxis")) axis.range = this.whole.map(isoTime);
      if (name.startsWith("yaxis")) axis.fixedrange = true;
    }
    const everHalted = this.bars.halted.includes(1);
    const shown = data.filter((trace) => trace.meta !== "halted" || everHalted);
    await Plotly.newPlot(this.chart, shown, { ...layout, hovermode: false }, { ...config, doubleClick: "reset" });
    this.chart.on("plotly_relayout", () => this.follow());
    for (const kind of ["pointermove", "pointerdown"]) this.chart.addEventListener(kind, (event) => this.point(event));
    this.chart.addEventListener("pointerleave", (event) => {
      if (event.pointerType === "mouse") this.part(".pointer").hidden = true;
    });
    this.part(".earlier")?.addEventListener("click", () => this.listFills(this.page - 1));
    this.part(".later")?.addEventListener("click", () => this.listFills(this.page + 1));
    this.part(".fills tbody")?.addEventListener("click", (event) => this.zoomToFill(event.target.closest("tr")));
  }

  get view() {
    return this.chart.layout.xaxis.range.map((time) => this.chart._fullLayout.xaxis.r2l(time));
  }

  look(fromMs, toMs) {
    [this.first, this.end] = [search(this.x, fromMs), search(this.x, toMs + 1)];
    [this.firstFill, this.endFill] = [this.first, this.end].map((row) => search(this.fills.row, row));
    if (this.run.has_fills) this.listFills(0);
  }

  // After a zoom the traces hold only the bars in view, so each scale fits itself to them.
  follow() {
    this.part(".pointer").hidden = true;
    if (this.chart.layout.xaxis.autorange) return this.zoom(...this.whole);
    this.look(...this.view);
    const points = this.chart.data.map((trace) => this.points(trace.meta));
    Plotly.restyle(this.chart, { x: points.map((each) => each.x), y: points.map((each) => each.y) });
  }

  zoom(fromMs, toMs) {
    Plotly.relayout(this.chart, { "xaxis.range": [isoTime(fromMs), isoTime(toMs)] });
  }

  points(name) {
    const { bars, fills } = this, at = (row) => isoTime(this.x[row]);
    if (name === "buys" || name === "sells") {
      const inView = this.endFill - this.firstFill > MOST_MARKS ? [] : range(this.firstFill, this.endFill);
      const side = inView.filter((fill) => fills.quantity[fill] > 0 === (name === "buys"));
      return { x: side.map((fill) => at(fills.row[fill])), y: side.map((fill) => fills.price[fill]) };
    }
    // One bar beyond each edge lets the lines run to it.
    const first = Math.max(this.first - 1, 0), end = Math.min(this.end + 1, this.x.length);
    if (name === "models") {
      const isNew = (row, i, all) => i > 0 && bars.model[row] !== bars.model[all[i - 1]];
      const rows = bars.model ? extremes(bars.model, first, end).filter(isNew) : [];
      return { x: rows.map(at), y: rows.map(() => 0.015) };
    }
    const rows = extremes(bars[name], first, end);
    return { x: rows.map(at), y: rows.map((row) => bars[name][row]) };
  }

  time(columns, index, dateOnly) {
    const local = isoTime(columns.local_ms[index]), minutes = columns.offset_minutes[index];
    const offset = (minutes < 0 ? "-" : "+") + isoTime(Math.abs(minutes) * 60000).slice(11, 16);
    return dateOnly ? local.slice(0, 10) : `${local.slice(0, 19)} ${offset}`;
  }

  side(fill) {
    const side = this.fills.quantity[fill] > 0 ? "Buy" : "Sell";
    return this.fills.outside[fill] ? `${side}, not by tillerd` : side;
  }

  // Show one tooltip, for the bar nearest to the pointer among all the bars and not those drawn.
  point(event) {
    const axis = this.chart._fullLayout.xaxis, box = this.chart.getBoundingClientRect();
    const pixel = event.clientX - box.left - axis._offset, pointer = this.part(".pointer");
    const dragging = event.pointerType === "mouse" && event.buttons;
    pointer.hidden = dragging || pixel < 0 || pixel > axis._length || this.first === this.end;
    if (pointer.hidden) return;
    const ms = axis.p2l(pixel), after = Math.min(Math.max(search(this.x, ms), this.first), this.end - 1);
    const row = after > this.first && ms - this.x[after - 1] < this.x[after] - ms ? after - 1 : after;
    const tooltip = this.part(".tooltip"), left = axis._offset + axis.l2p(this.x[row]);
    tooltip.caption.textContent = this.time(this.bars, row, this.run.daily);
    fillTable(tooltip.tBodies[0], this.describe(row));
    const beside = left < box.width / 2 ? 12 : -12 - tooltip.offsetWidth;
    pointer.style.left = `${left}px`;
    tooltip.style.left = `${Math.max(-left, Math.min(beside, box.width - left - tooltip.offsetWidth))}px`;
    tooltip.style.top = `${Math.max(0, Math.min(event.clientY - box.top - 60, box.height - 80 - tooltip.offsetHeight))}px`;
  }

  describe(row) {
    const { bars, fills, run } = this;
    const lines = TOOLTIP.filter(([, name]) => bars[name]).map(([label, name, show]) => [label, show(bars[name][row])]);
    if (bars.model) lines.push(["Model", run.models[bars.model[row]]]);
    const own = range(search(fills.row, row), search(fills.row, row + 1));
    if (!run.thinned) {
      for (const fill of own.slice(0, 4)) lines.push([this.side(fill), `${exact(Math.abs(fills.quantity[fill]))} at ${exact(fills.price[fill])}`]);
      if (own.length > 4) lines.push(["More fills", own.length - 4]);
    }
    if (bars.halted[row]) lines.push(["Halted by", run.halts.findLast(([since]) => since <= row)[1]]);
    return lines;
  }

  listFills(page) {
    const { fills } = this, count = this.endFill - this.firstFill;
    const first = this.firstFill + page * FILLS_A_PAGE, end = Math.min(first + FILLS_A_PAGE, this.endFill);
    this.page = page;
    fillTable(this.part(".fills tbody"), range(first, end).map((fill) => [
      this.run.daily && !this.run.live ? this.time(this.bars, fills.row[fill], true) : this.time(fills, fill),
      this.side(fill),
      exact(Math.abs(fills.quantity[fill])),
      exact(fills.price[fill]),
      money(fills.fee[fill]),
      money(fills.slippage[fill]),
    ]));
    const listed = `${exact(first - this.firstFill + 1)} to ${exact(end - this.firstFill)} of ${exact(count)} in view.`;
    const hint = count > MOST_MARKS ? ` Zoom in to ${MOST_MARKS} or fewer to see them on the price.` : "";
    this.part(".count").textContent = count ? `${listed} Click one to zoom to it.${hint}` : "None in view.";
    this.part(".earlier").disabled = page === 0;
    this.part(".later").disabled = end >= this.endFill;
  }

  zoomToFill(line) {
    const row = this.fills.row[this.firstFill + this.page * FILLS_A_PAGE + line.sectionRowIndex];
    const margin = this.run.interval_ms / 2;
    this.zoom(this.x[Math.max(row - 20, 0)] - margin, this.x[Math.min(row + 20, this.x.length - 1)] + margin);
    this.chart.scrollIntoView({ behavior: "smooth" });
  }
}
