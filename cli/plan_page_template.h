#pragma once

namespace rankmesh::cli {

/// The HTML page of `plan --html` and `status --html`, in two halves. Its JSON data goes between
/// them.
inline constexpr const char* kPageBeforeData = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rankmesh plan</title>
<style>
  body { margin: 0; font: 14px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
         display: grid; grid-template-columns: 410px 1fr; height: 100vh }
  aside { padding: 16px 20px; overflow: auto; background: #f5f6f8; border-right: 1px solid #dde1e7 }
  main { padding: 16px; overflow: auto; scrollbar-gutter: stable }
  h1 { font-size: 18px; margin: 0 0 4px; overflow-wrap: anywhere }
  #layout, #warnings { white-space: pre-line; margin: 0 0 10px }
  #warnings { color: #9a3412 }
  #detail { white-space: pre-wrap; overflow-wrap: anywhere; font: 12px/1.5 monospace }
  #legend span { margin-right: 10px; padding-left: 4px; border-left: 14px solid; white-space: nowrap }
  input { width: 6em; font: inherit }
  table { border-collapse: collapse; width: 100%; margin-top: 10px; font-size: 13px }
  th { text-align: left; color: #5b6575; font-weight: 500 }
  th, td { padding: 1px 6px; white-space: nowrap }
  tbody tr { cursor: pointer }
  tbody tr:hover { background: #e8ebf0 }
  tbody tr:has([aria-pressed=true]) { background: #dbe5fb }
  button { all: unset; border-left: 10px solid transparent; padding-left: 6px; font-weight: 600 }
  button:focus-visible { outline: 2px solid #2563eb }
  canvas { display: block; cursor: pointer }
  @media (max-width: 760px) { body { display: block; height: auto } }
</style>
<aside>
  <h1></h1>
  <p id="layout"></p>
  <p id="warnings"></p>
  <p id="legend"></p>
  <label>Click a rank, or type one: <input id="rank" type="number" min="0"></label>
  <p id="detail"></p>
  <table>
    <thead><tr><th>group<th>size<th>count<th id="last"></thead>
    <tbody></tbody>
  </table>
</aside>
<main><canvas role="img" aria-label="The nodes and their ranks"></canvas></main>
<script id="plan" type="application/json">)html";

inline constexpr const char* kPageAfterData = R"html(</script>
<script>
"use strict";
const $ = (selector) => document.querySelector(selector);
const plan = JSON.parse($("#plan").textContent);
const canvas = $("canvas");
const PICKED = "#2563eb", UNLIT = "#e6e9ee", INK = "#1c2330";
const AXES = new Map([["dp", "#f3c566"], ["ep", "#c9a6f2"], ["pp", "#6fcf97"], ["cp", "#f29cb8"],
                      ["tp", "#67cfe3"]]);
// A mesh's own axes share the colour wheel evenly.
[...new Set(plan.axes)].forEach((axis, i, all) =>
    AXES.set(axis, `hsl(${Math.round(190 + 360 * i / all.length) % 360} 65% ${i % 2 ? 76 : 62}%)`));

const STATES = new Map([["working", "#6fcf97"], ["waiting", "#a8c5f5"], ["straggler", "#f59e0b"],
                        ["slow stage", "#c9a6f2"], ["stalled", "#f29cb8"],
                        ["culprit", "#ef4444"], ["no answer", "#8b93a1"], ["closed", UNLIT]]);
const late = new Map(plan.status?.stragglers.map((each) => [each.rank, each]));
const inSlowStage = new Set(plan.status?.slow_stages.flatMap((each) => each.ranks));

for (const kind of plan.kinds) {
  kind.groupOf = new Int32Array(plan.world).fill(-1);
  kind.groups.forEach((members, index) => members.forEach((rank) => kind.groupOf[rank] = index));
  kind.colour = AXES.get(kind.name.split(".").pop());
}
const named = (name) => plan.kinds.find((kind) => kind.name === name);
const membersWith = (kind, rank) => kind.groups[kind.groupOf[rank]] ?? [];
const nodes = named("node");
const domains = named("domain")?.groups.length === nodes?.groups.length ? null : named("domain");
const boxes = (nodes ?? domains ?? named("world")).groups;
const whereabouts = (rank) => [nodes, domains].filter(Boolean)
    .map((kind) => `${kind.name} ${kind.groupOf[rank]}`).join(", ");
let picked = plan.kinds.find((kind) => kind.colour && kind.groups[0].length > 1) ?? plan.kinds[0];
if (plan.status) picked = null;
let selected = plan.selected;
let cell = 0, cells = [];

// Boxes of ranks in rows, with the largest cells that fit a few screens.
function arrange() {
  const width = $("main").clientWidth - 32;
  cell = Math.max(4, Math.min(48, Math.floor(Math.sqrt(width * 620 / plan.world))));
  const label = cell >= 24 && (nodes || domains) ? 18 : 0, gap = Math.ceil(cell / 3);
  const columns = Math.max(1, Math.min(boxes[0].length, Math.floor(width / cell)));
  const step = {x: columns * cell + gap, y: Math.ceil(boxes[0].length / columns) * cell + label + gap};
  const across = Math.max(1, Math.floor((width + gap) / step.x));
  boxes.forEach((members, node) => members.forEach((rank, i) => cells[rank] = {
    x: node % across * step.x + i % columns * cell,
    y: Math.floor(node / across) * step.y + label + Math.floor(i / columns) * cell,
    label: label && i === 0 ? whereabouts(rank) : "",
  }));
  const height = Math.ceil(boxes.length / across) * step.y;
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  canvas.style.width = `${width}px`;
  canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
}

// A straggler is the darker, the more of the job's time it takes.
function stateColour({rank, state}) {
  if (plan.status.verdict?.culprits.includes(rank)) return STATES.get("culprit");
  if (late.has(rank)) return `hsl(38 92% ${Math.round(75 - 35 * Math.min(1, late.get(rank).share))}%)`;
  if (plan.status.stalled && state === "working") return STATES.get("stalled");
  if (inSlowStage.has(rank)) return STATES.get("slow stage");
  return STATES.get(state) ?? STATES.get("no answer");
}

function describe({rank, state, host, call, stack, serving}) {
  const lateness = late.has(rank) ? `, ${late.get(rank).late_ms.toFixed(1)} ms late` : "";
  const heading = `rank ${rank}${host && " on " + host}: ${state}${call && " in " + call}${lateness}`;
  const served = serving.map((each) => [`serving ${each.function}:`, ...each.stack]);
  return [[heading, ...stack], ...served].map((lines) => lines.join("\n  ")).join("\n");
}

// A live job's states; or the picked kind's groups or, with a rank selected, that rank's own.
function colours() {
  if (!picked) return plan.status.ranks.map(stateColour);
  const hue = (group) => `hsl(${Math.round(group * 137.508 % 360)} 62% ${[70, 58, 80][group % 3]}%)`;
  if (selected < 0) return Array.from(picked.groupOf, (group) => group < 0 ? UNLIT : hue(group));
  const fills = Array(plan.world).fill(UNLIT);
  const size = (kind) => membersWith(kind, selected).length;
  for (const kind of plan.kinds.filter((each) => each.colour).sort((a, b) => size(b) - size(a))) {
    for (const rank of membersWith(kind, selected)) fills[rank] = kind.colour;
  }
  for (const rank of membersWith(picked, selected)) fills[rank] = PICKED;
  fills[selected] = INK;
  return fills;
}

function paint() {
  const pen = canvas.getContext("2d"), side = cell - (cell < 12 ? 1 : 2);
  pen.clearRect(0, 0, canvas.width / devicePixelRatio, canvas.height / devicePixelRatio);
  pen.font = `${cell < 36 ? 10 : 13}px system-ui, sans-serif`;
  pen.textBaseline = "middle";
  colours().forEach((fill, rank) => {
    const {x, y, label} = cells[rank];
    pen.fillStyle = fill;
    pen.fillRect(x, y, side, side);
    if (cell < 24) return;
    pen.fillStyle = fill === PICKED || fill === INK ? "#fff" : INK;
    pen.fillText(rank, x + (side - pen.measureText(rank).width) / 2, y + side / 2);
    pen.fillStyle = "#5b6575";
    pen.fillText(label, x, y - 8);
  });
}

function show() {
  if (plan.status) $("#detail").textContent = selected < 0 ? "" : describe(plan.status.ranks[selected]);
  $("#last").textContent = selected < 0 ? "first group" : `with rank ${selected}`;
  for (const kind of plan.kinds) {
    const members = selected < 0 ? kind.groups[0] : membersWith(kind, selected);
    const shown = members.length > 4 ? [...members.slice(0, 2), "…", members.at(-1)] : members;
    const [{firstChild: button}, size, , list] = kind.row.cells;
    button.setAttribute("aria-pressed", kind === picked);
    button.style.borderColor = selected < 0 ? "" : kind === picked ? PICKED : kind.colour ?? "";
    size.textContent = members.length || "–";
    list.textContent = shown.join(", ");
  }
  paint();
}

const rankAt = ({offsetX, offsetY}) => cells.findIndex(
    ({x, y}) => offsetX >= x && offsetX < x + cell && offsetY >= y && offsetY < y + cell);

function select(rank) {
  selected = Number.isInteger(rank) && rank >= 0 && rank < plan.world ? rank : -1;
  show();
}

document.title = $("h1").textContent = plan.title;
$("#layout").textContent = plan.layout;
$("#warnings").textContent = plan.warnings.join("\n");
Object.assign($("#rank"), {max: plan.world - 1, value: selected < 0 ? "" : selected});
for (const kind of plan.kinds) {
  kind.row = $("tbody").insertRow();
  const button = Object.assign(document.createElement("button"), {textContent: kind.name});
  for (const content of [button, "", kind.groups.length, ""]) kind.row.insertCell().append(content);
  kind.row.onclick = () => { picked = plan.status && picked === kind ? null : kind; show(); };
}
for (const [state, colour] of plan.status ? STATES : []) {
  const key = Object.assign(document.createElement("span"), {textContent: state});
  key.style.borderColor = colour;
  $("#legend").append(key, " ");
}
$("#rank").oninput = (event) => select(event.target.valueAsNumber);
canvas.onclick = (event) => {
  select(rankAt(event) === selected ? -1 : rankAt(event));
  $("#rank").value = selected < 0 ? "" : selected;
};
canvas.onmousemove = (event) => {
  const rank = rankAt(event);
  canvas.title = rank < 0 ? "" : `rank ${rank}` + (whereabouts(rank) && " on " + whereabouts(rank));
};
onresize = () => { arrange(); show(); };
onresize();
</script>
</html>
)html";

}  // namespace rankmesh::cli
