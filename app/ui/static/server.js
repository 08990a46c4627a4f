// Talking to the server.
export const blobOf = async (url) => (await fetch(url)).blob();

// Its answer, one JSON object to a line. Aborting closes the connection, which ends its work too.
export async function* post(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const response = await fetch(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; (chunk = (await reader.read()).value) !== undefined; ) {
    const [first, ...others] = chunk.split("\n");
    const lines = [pending + first, ...others];
    pending = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

// `load` gives the file's bytes. They are copied, as the file may change or go before a later run.
export async function readImage(role, name, load) {
  try {
    const bytes = await (await load()).arrayBuffer();
    const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
    const image = { file: new File([bytes], name), digest: hash.join() };
    for await (const { preview, error } of post(`/preview/${role}`, { [role]: image.file })) {
      return { ...image, preview: preview && (await blobOf(preview)), problem: error };
    }
  } catch {
    return { problem: `${name} could not be read or sent. Is stylevar ui still running?` };
  }
}
