#pragma once

namespace rankmesh::cli {

/// The HTML page of `advise --html`, in two halves. Its JSON data goes between them.
inline constexpr const char* kAdviceBeforeData = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rankmesh advise</title>
<style>
  body { margin: 0; font: 14px/1.4 system-ui, sans-serif; color: #1c2330; background: #fff;
         display: grid; grid-template-columns: 400px minmax(0, 1fr); height: 100vh }
  aside { padding: 16px 20px; overflow: auto; background: #f5f6f8; border-right: 1px solid #dde1e7 }
  main { padding: 16px; display: flex; flex-direction: column; min-height: 0 }
  h1 { font-size: 17px; margin: 0 0 6px; overflow-wrap: anywhere }
  h2 { font-size: 14px; margin: 12px 0 2px }
  p { margin: 0 0 8px; white-space: pre-line; overflow-wrap: anywhere }
  #notes { color: #9a3412 }
  #legend span { margin-right: 12px; padding-left: 4px; border-left: 14px solid; white-space: nowrap }
  input { width: 6em; font: inherit }
  table { border-collapse: collapse; width: 100%; font-size: 13px; table-layout: fixed }
  td:nth-child(2) { text-align: right; padding-right: 10px; font-variant-numeric: tabular-nums }
  td div { height: 10px; background: #5b6575 }
  canvas { flex: 1; min-height: 0; width: 100%; cursor: pointer }
  @media (max-width: 760px) { body { display: block; height: auto } main { height: 80vh } }
</style>
<aside>
  <h1></h1>
  <p id="summary"></p>
  <p id="notes"></p>
  <p><label>Click a point, or type a layout's number: <input id="number" type="number" min="1"></label></p>
  <p id="layout"></p>
  <h2 id="memory-total"></h2>
  <table id="memory"></table>
  <h2 id="time-total"></h2>
  <table id="time"></table>
  <h2>Why other layouts were rejected</h2>
  <p id="rejected"></p>
</aside>
<main>
  <p id="legend"></p>
  <canvas role="img" aria-label="Step time against memory, with a point for each layout"></canvas>
</main>
<script id="data" type="application/json">)html";

inline constexpr const char* kAdviceAfterData = R"html(</script>
<script>
const element = id => document.getElementById(id);
const {job, rows} = JSON.parse(element("data").textContent);
const canvas = document.querySelector("canvas");
const COLOURS = ["#2563eb", "#d97706", "#0f9d76"], TOO_LARGE = "#c3c8d1";
const MARGIN = {left: 64, right: 16, top: 22, bottom: 46};
const sum = values => values.reduce((total, value) => total + value, 0);

const layouts = rows.map((row, index) => {
  const sizes = row.splice(0, job.sizes.length), [recompute, sharding] = row.splice(0, 2);
  const memory = row.splice(0, job.memory.length), time = row;
  return {sizes, recompute, sharding, memory, time, gib: sum(memory), seconds: sum(time),
          fits: index < job.fitting};
});
let selected = job.selected;

// Maps values to pixels on a logarithmic axis, which has ticks at round values.
function axis(values, from, to) {
  const least = values.reduce((a, b) => Math.min(a, b)) / 1.1;
  const most = values.reduce((a, b) => Math.max(a, b)) * 1.1;
  const at = value => from + (to - from) * Math.log(value / least) / Math.log(most / least);
  const ticks = [], steps = most / least < 10 ? [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8] : [1, 2, 5];
  for (let power = Math.floor(Math.log10(least)); 10 ** power <= most; power++)
    ticks.push(...steps.map(step => +(step * 10 ** power).toPrecision(2)));
  return {at, ticks: ticks.filter(tick => tick >= least && tick <= most)};
}

function draw() {
  const {width, height} = canvas.getBoundingClientRect(), pen = canvas.getContext("2d");
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  if (!layouts.length) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const right = width - MARGIN.right, bottom = height - MARGIN.bottom;
  const x = axis(layouts.map(each => each.gib).concat(job.limit), MARGIN.left, right);
  const y = axis(layouts.map(each => each.seconds), bottom, MARGIN.top);
  const box = (colour, ...place) => { pen.fillStyle = colour; pen.fillRect(...place); };
  const label = (text, align, ...place) => {
    Object.assign(pen, {fillStyle: "#1c2330", font: "12px system-ui, sans-serif", textAlign: align});
    pen.fillText(text, ...place);
  };
  for (const tick of x.ticks) {
    box("#eceef2", x.at(tick), MARGIN.top, 1, bottom - MARGIN.top);
    label(tick, "center", x.at(tick), bottom + 16);
  }
  for (const tick of y.ticks) {
    box("#eceef2", MARGIN.left, y.at(tick), right - MARGIN.left, 1);
    label(tick, "right", MARGIN.left - 6, y.at(tick) + 4);
  }
  label("memory of the fullest GPU (GiB)", "center", (MARGIN.left + right) / 2, height - 8);
  label("step time (s)", "left", 0, 12);
  box("#b91c1c", x.at(job.limit), MARGIN.top, 1, bottom - MARGIN.top);
  label(`limit: ${job.limit} GiB`, "right", x.at(job.limit) + 12, 14);

  // The best layouts come last, and so lie on top.
  const side = layouts.length > 5000 ? 3 : 6;
  for (let index = layouts.length - 1; index >= 0; index--) {
    const each = Object.assign(layouts[index], {x: x.at(layouts[index].gib), y: y.at(layouts[index].seconds)});
    box(each.fits ? COLOURS[each.recompute] : TOO_LARGE, each.x - side / 2, each.y - side / 2, side, side);
  }
  Object.assign(pen, {strokeStyle: "#1c2330", lineWidth: 2});
  pen.arc(layouts[selected].x, layouts[selected].y, 9, 0, 2 * Math.PI);
  pen.stroke();
}

function fillTable(id, values, digits) {
  element(id).replaceChildren();
  job[id].forEach((name, index) => {
    const row = element(id).insertRow(), bar = document.createElement("div");
    row.insertCell().textContent = name.replace("_", " ");
    row.insertCell().textContent = values[index].toFixed(digits);
    bar.style.width = `${100 * values[index] / sum(values)}%`;
    row.insertCell().append(bar);
  });
}

function select(index) {
  const layout = layouts[index];
  if (!layout) return;
  selected = index;
  element("number").value = index + 1;
  const sizes = job.sizes.map((name, at) => `${name.replace("_", "-")} ${layout.sizes[at]}`);
  element("layout").textContent = `${sizes.join(", ")}, recompute ${job.recompute[layout.recompute]}, ` +
      `sharding ${job.sharding[layout.sharding]}\n` +
      (layout.fits ? `For its spec and flags, add --choose ${index + 1}.` : "It does not fit.");
  element("memory-total").textContent = `Memory: ${layout.gib.toFixed(1)} of ${job.limit} GiB`;
  element("time-total").textContent = `Step: ${layout.seconds.toFixed(3)} s, or ` +
      `${Math.round(job.tokens / layout.seconds).toLocaleString("en")} tokens a second`;
  fillTable("memory", layout.memory, 2);
  fillTable("time", layout.time, 3);
  draw();
}

canvas.addEventListener("click", ({offsetX, offsetY}) => {
  let nearest = -1, least = 30;
  layouts.forEach(({x, y}, index) => {
    const distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < least) [nearest, least] = [index, distance];
  });
  select(nearest);
});
element("number").addEventListener("input", event => select(event.target.valueAsNumber - 1));
addEventListener("resize", draw);

document.querySelector("h1").textContent = job.title;
element("summary").textContent = `The framework accepts ${layouts.length} layouts, of which ${job.fitting} fit.`;
element("notes").textContent = job.notes.join("\n");
element("rejected").textContent = job.rejected.join("\n") || "None was.";
element("number").max = layouts.length;
[...job.recompute.map(name => `recompute ${name}`), "does not fit"].forEach((name, index) => {
  const key = element("legend").appendChild(document.createElement("span"));
  key.textContent = name;
  key.style.borderColor = COLOURS[index] ?? TOO_LARGE;
});
select(selected);
</script>
</html>
)html";

}  // namespace rankmesh::cli
