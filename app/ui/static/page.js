// The browser holds the images and the results, so nothing expires and the server keeps nothing.
const KEPT_RESULTS = 12;
const ROLES = ["content", "style"];
const $ = (selector) => document.querySelector(selector);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const jpeg = (base64) => `data:image/jpeg;base64,${base64}`;

const about = await (await fetch("/about")).json();
const images = {}; // by role: the file, and once the server has read it a preview or a problem
const results = [];
let shown = null;
let running = null;
let pasteInto = "content";

function controls() {
  const method = about.methods.find(({ name }) => name === $("[name=method]:checked").value);
  return {
    content: images.content,
    style: images.style,
    method,
    strength: $("#strength").valueAsNumber,
    seed: method.seeded ? $("#seed").valueAsNumber : 0,
    keep_colors: $("#keep_colors").checked,
  };
}

function restore(result) {
  stop("");
  const { content, style, method, strength, seed, keep_colors } = result.settings;
  Object.assign(images, { content, style });
  $(`[name=method][value=${method.name}]`).checked = true;
  $("#strength").value = $("#slider").value = strength;
  if (method.seeded) $("#seed").value = seed;
  $("#keep_colors").checked = keep_colors;
  shown = result;
  fail();
}

function described({ method, strength, seed, keep_colors }) {
  const words = [method.title, `strength ${strength}`];
  if (method.seeded) words.push(`seed ${seed}`);
  if (keep_colors) words.push("own colours");
  return words;
}

// The one place that makes the page show the state.
function render() {
  const now = controls();
  for (const role of ROLES) {
    const { file, preview, problem } = images[role] ?? {};
    setPicture($(`#${role} .drop img`), preview);
    if (file) $(`#${role} .drop span`).textContent = file.name;
    $(`#${role} .problem`).textContent = problem ?? "";
  }
  const matches = shown && Object.keys(now).every((key) => now[key] === shown.settings[key]);
  const stale = Boolean(shown) && !matches;
  setPicture($("#after"), shown?.preview);
  setPicture($("#before"), shown?.settings.content.preview);
  $("#before").style.clipPath = `inset(0 ${100 - $("#compare").value}% 0 0)`;
  $("#frame").classList.toggle("stale", stale);
  $("#stale").hidden = !stale;
  $("#empty").hidden = Boolean(shown);
  $("#compare-row").hidden = !shown;
  $("#made").textContent = shown ? `Made with ${shown.made}` : "";
  $("#download").disabled = !matches;
  $("#seed-row").hidden = !now.method.seeded;
  $("#stop").hidden = $("#progress").hidden = !running;
  for (const result of results) result.button.ariaCurrent = result === shown;
}

function setPicture(element, source) {
  element.hidden = !source;
  if (source && element.src !== source) element.src = source;
}

function fail(message, detail) {
  $("#failure").hidden = !message;
  $("#failure > p").textContent = message ?? "";
  $("#failure details").hidden = !detail;
  $("#failure details p").textContent = detail ?? "";
  render();
}

// The server's answer, one JSON object to a line.
async function* post(path, fields, signal) {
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
function choose(role, name, load) {
  const image = (images[role] = { file: { name } });
  image.ready = (async () => {
    try {
      image.file = new File([await load()], name);
      for await (const { preview, error } of post(`/preview/${role}`, { [role]: image.file })) {
        Object.assign(image, { preview: preview && jpeg(preview), problem: error });
      }
    } catch {
      image.problem = `${name} could not be read or sent. Is stylevar ui still running?`;
    }
    render();
  })();
  pasteInto = role === "content" ? "style" : "content";
  render();
}

function stop(status) {
  running?.abort(); // closing the connection ends the server's work too
  running = null;
  $("#status").textContent = status;
  render();
}

async function stylize() {
  stop("");
  const settings = controls();
  const { content, style, method, strength, seed, keep_colors } = settings;
  if (!content || !style) return fail("Add a photograph and a style image first.");
  if (!$("#strength").validity.valid) return fail("Strength must be from -1 to 1.");
  if (method.seeded && !$("#seed").validity.valid) return fail("Seed must be a whole number of up to nine digits.");
  const { signal } = (running = new AbortController());
  showProgress({ stage: "Painting…" });
  fail();
  let last = {};
  try {
    await Promise.all([content.ready, style.ready]);
    const fields = { content: content.file, style: style.file, method: method.name, strength, seed, keep_colors };
    for await (last of post("/paint", fields, signal)) if (last.stage && !signal.aborted) showProgress(last);
    if (last.picture) last.file = await (await fetch(`data:image/png;base64,${last.picture}`)).blob();
  } catch (error) {
    last = { detail: String(error) };
  }
  if (signal.aborted) return; // a later request, or Stop, has taken over
  stop("");
  if (!last.file) return fail(last.error ?? "The server did not answer. Is stylevar ui still running?", last.detail);
  keep({ settings, made: last.made, preview: jpeg(last.preview), url: URL.createObjectURL(last.file) });
}

function showProgress({ stage, share }) {
  if ($("#status").textContent !== stage) $("#status").textContent = stage;
  if (share) $("#progress").value = share;
  else $("#progress").removeAttribute("value");
}

function keep(result) {
  const thumbnail = make("img", { src: result.preview, alt: "" });
  result.button = make("button", { onclick: () => restore(result) }, thumbnail, described(result.settings).join(", "));
  $("#history").prepend(result.button);
  results.unshift((shown = result));
  for (const old of results.splice(KEPT_RESULTS)) {
    old.button.remove();
    URL.revokeObjectURL(old.url);
  }
  render();
}

function download() {
  const stems = ROLES.map((role) => shown.settings[role].file.name.replace(/\.[^.]*$/, "").slice(0, 60));
  const settings = described(shown.settings).join("_").replaceAll(" ", "");
  make("a", { href: shown.url, download: `${stems.join("__")}_${settings}.png` }).click();
}

$("#model").textContent = about.model;
for (const [place, { name, title }] of about.methods.entries()) {
  const radio = make("input", { type: "radio", name: "method", value: name, checked: !place });
  $("#methods").append(make("label", {}, radio, ` ${title}`));
}
for (const role of ROLES) {
  const input = $(`#${role} input`);
  input.onfocus = () => (pasteInto = role);
  input.onchange = () => {
    const [file] = input.files;
    if (file) choose(role, file.name, () => file.arrayBuffer());
    input.value = ""; // so that the same file can be chosen again
  };
  for (const name of about.examples[role]) {
    const src = `/examples/${role}/${encodeURIComponent(name)}`;
    const onclick = () => choose(role, name, async () => (await fetch(src)).blob());
    $(`#${role} .examples`).append(make("button", { type: "button", onclick }, make("img", { src, alt: name })));
  }
}
document.onpaste = ({ clipboardData: { files: [file] } }) => file && choose(pasteInto, file.name, () => file.arrayBuffer());
document.oninput = render;
$("#slider").oninput = () => ($("#strength").value = $("#slider").value);
$("#slider").onchange = () => (shown || running) && stylize();
$("#strength").oninput = () => ($("#slider").value = $("#strength").value);
$("#controls").onsubmit = (event) => (event.preventDefault(), stylize());
$("#stop").onclick = () => stop("Stopped.");
$("#download").onclick = download;
render();
