// The server's name, health and charts, from the same routes that an operator's tools read.
import { call, metrics } from "./api.js";

const $ = (selector) => document.querySelector(selector);
const periodMs = 1000;
const windowMs = 120_000;

// A reading compares two scrapes, and is NaN where they say nothing.
const rise = (name, now, before) => (now[name] >= before[name] ? now[name] - before[name] : NaN);
const rate = (name) => (now, before) => (1000 * rise(name, now, before)) / (now.time - before.time);
const meanMs = (name) => (now, before) => (1000 * rise(`${name}_sum`, now, before)) / rise(`${name}_count`, now, before);

const charts = [
  { title: "Throughput", unit: " tokens/s", series: { output: rate("output_tokens_total"), prompt: rate("prompt_tokens_total") } },
  { title: "First token", unit: " ms", series: { mean: meanMs("time_to_first_token_seconds") } },
  { title: "Between tokens", unit: " ms", series: { mean: meanMs("time_between_tokens_seconds") } },
  { title: "Batch", unit: " requests", series: { running: (now) => now.requests_running, waiting: (now) => now.requests_waiting } },
  {
    title: "KV cache",
    unit: "%",
    top: 100,
    series: { used: (now) => 100 * now.kv_usage_ratio, cached: (now) => (100 * now.kv_blocks_cached) / now.kv_blocks },
  },
];
const format = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

/** Returns the least of 1, 2, 5, 10, 20 and so on that holds a value. */
function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * decade).find((top) => top >= value);
}

function draw(chart, scrapes) {
  const latest = scrapes.at(-1).time;
  const lines = Object.values(chart.series).map((read) =>
    scrapes.slice(1).map((now, i) => ({ x: 1 - (latest - now.time) / windowMs, y: read(now, scrapes[i]) })),
  );
  const top = chart.top ?? roundUp(Math.max(2, ...lines.flat().map((point) => point.y || 0)));

  const figure = $("#chart").content.firstElementChild.cloneNode(true);
  figure.querySelector("h2").textContent = chart.title;
  figure.querySelector(".top").textContent = format(top) + chart.unit;
  Object.keys(chart.series).forEach((name, i) => {
    const reading = document.createElement("span");
    const last = lines[i].findLast((point) => Number.isFinite(point.y));
    reading.textContent = `${name} ${last ? format(last.y) : "–"}`;
    reading.classList.add(`series-${i}`);
    figure.querySelector(".readings").append(reading);

    const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
    // A line breaks where there is no reading, and h0 leaves a dot for one that stands alone.
    const step = ({ x, y }, j) => (Number.isFinite(y) ? `${Number.isFinite(lines[i][j - 1]?.y) ? "L" : "M"}${x} ${1 - y / top}h0` : "");
    path.setAttribute("d", lines[i].map(step).join(""));
    path.classList.add(`series-${i}`);
    figure.querySelector("svg").prepend(path);
  });
  return figure;
}

async function showModel() {
  const { data } = await (await call("v1/models")).json();
  $("#model").textContent = data[0].id;
}

async function watch() {
  let scrapes = [];
  for (let status; ; await new Promise((resolve) => setTimeout(resolve, periodMs))) {
    const signal = AbortSignal.timeout(5 * periodMs);
    const scrape = await metrics(signal, $("#model").textContent).catch(() => ({}));
    const time = performance.now();
    scrapes = [...scrapes.filter((old) => time - old.time < windowMs), { ...scrape, time }];
    $("#charts").replaceChildren(...charts.map((chart) => draw(chart, scrapes)));

    const before = status;
    ({ status } = await fetch("health", { signal }).then((response) => response.json()).catch(() => ({ status: "unreachable" })));
    $("#health").textContent = status === "ok" ? "ready" : status.replace("_", " ");
    $("#health").className = status;
    if (status === "ok" && before !== "ok") showModel().catch(() => {}); // the chat shows the same error
  }
}

$("#key").addEventListener("change", () => showModel().catch(() => {}));
watch();
