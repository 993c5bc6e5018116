// Calls to the server. Paths are relative, so that the page works under a proxy's prefix.

/** Calls the API with the user's key, and throws the server's own words if it refuses. */
export async function call(path, body, signal) {
  const key = document.querySelector("#key").value.trim();
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  if (response.status === 401) {
    document.querySelector("#key-row").hidden = false;
    throw new Error("This server needs its API key: enter it below.");
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error?.message ?? `The server answered ${response.status}.`);
}

/** Yields the chunks of a streamed answer. */
export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection ended before the answer did.");
}

/** Returns aloft's metrics by name, without their prefix and labels. Of several models, it takes the one named. */
export async function metrics(signal, model) {
  const text = await (await fetch("metrics", { signal })).text();
  const all = Array.from(text.matchAll(/^aloft_(\w+)(?:\{.*\})? (\S+)$/gm));
  const samples = [...all, ...all.filter(([line]) => line.includes(`model=${JSON.stringify(model)}`))]; // the last of a name wins
  return Object.fromEntries(Array.from(samples, ([, name, value]) => [name, Number(value)]));
}
