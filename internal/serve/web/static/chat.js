// The conversation. What the user and the model write only ever goes into text nodes.
import { call, chunks } from "./api.js";

const $ = (selector) => document.querySelector(selector);
let history = [];
let running = null; // the AbortController of the answer under way

function addTurn(role, text) {
  const turn = $("#turn").content.firstElementChild.cloneNode(true);
  turn.className = role;
  turn.querySelector(".text").textContent = text;
  $("#turns").append(turn);
  $("#scroller").scrollTop = 0;
  return turn;
}

function request(text) {
  const number = (input) => (input.value === "" ? null : input.valueAsNumber);
  const body = { stream: true, stream_options: { include_usage: true }, temperature: number($("#temperature")), max_tokens: number($("#max-tokens")) };
  if ($("#mode").value === "text") return ["v1/completions", { ...body, prompt: text }];
  return ["v1/chat/completions", { ...body, messages: [...history, { role: "user", content: text }] }];
}

/** Streams an answer and its reasoning into elements, and returns a line that sums it up. */
async function streamInto(answer, reasoning, path, body, signal) {
  const sent = performance.now();
  const [text, thoughts] = [answer, reasoning].map((element) => element.appendChild(new Text()));
  let first, finish, usage;
  for await (const chunk of chunks(await call(path, body, signal))) {
    usage = chunk.usage;
    for (const choice of chunk.choices) {
      first ??= performance.now();
      finish = choice.finish_reason;
      text.appendData(choice.text ?? choice.delta.content ?? "");
      thoughts.appendData(choice.delta?.reasoning_content ?? "");
    }
  }
  const tokens = usage.completion_tokens;
  const rate = (1000 * tokens) / (performance.now() - sent);
  const cut = finish === "length" ? " · ended at the length limit" : "";
  return `${tokens} tokens · first after ${Math.round(first - sent)} ms · ${rate.toFixed(1)} tokens/s${cut}`;
}

async function send(text) {
  const [path, body] = request(text);
  addTurn("user", text);
  const [reasoning, answer, note] = addTurn("assistant", "").children;
  const earlier = history; // Clear may start another meanwhile
  let summary = "Stopped";
  try {
    summary = await streamInto(answer, reasoning, path, body, running.signal);
  } catch (error) {
    if (!running.signal.aborted) {
      summary = error.message;
      note.classList.add("failed");
      $("#text").value ||= text; // to be sent again
    }
  }
  note.textContent = summary;
  if (body.messages && !note.classList.contains("failed")) {
    earlier.push(body.messages.at(-1), { role: "assistant", content: answer.textContent });
  }
}

function setRunning(controller) {
  running = controller;
  $("#stop").hidden = !running;
  $("#send").hidden = !!running;
}

$("#composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  const text = $("#text").value;
  $("#text").value = "";
  setRunning(new AbortController());
  await send(text);
  setRunning(null);
});
$("#text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    $("#composer").requestSubmit();
  }
});
$("#stop").addEventListener("click", () => running?.abort());
$("#clear").addEventListener("click", () => {
  running?.abort();
  history = [];
  $("#turns").replaceChildren();
});
