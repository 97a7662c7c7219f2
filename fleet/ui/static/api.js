// Requests to `fleet ui`.

const RETRY_MS = 1000;

// The token leaves the address at once, so that a link can be passed on. Storage is private to this port.
const address = new URL(location);
if (address.searchParams.has("token")) {
  localStorage.setItem("token", address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

function request(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  return fetch(`/api${path}`, { headers, ...options });
}

/** Calls `receive` with each state of a screen, and `lose` with "refused" or "disconnected", until `signal`. */
export async function follow(path, signal, receive, lose) {
  while (!signal.aborted) {
    let why = "disconnected";
    try {
      const response = await request(path, { signal });
      if (response.status === 401) why = "refused";
      else if (response.ok) await readLines(response, (line) => signal.aborted || receive(JSON.parse(line)));
    } catch (error) {
      if (!signal.aborted) console.warn(error);
    }
    if (!signal.aborted) lose(why);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Of lines that arrive together, only the last still matters. */
async function readLines(response, receive) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    if (lines.length) receive(lines.at(-1));
  }
}

export async function act(action) {
  try {
    const response = await request("/actions", { method: "POST", body: JSON.stringify(action) });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    return { ok: response.ok, message: isJson ? (await response.json()).message : await response.text() };
  } catch {
    return { ok: false, message: "fleet ui did not answer, so this may or may not have been done" };
  }
}
