// What each event does to the state. Only Stop and Clear all end a run.
import { onBrushed } from "./brush.js";
import { blobOf, post, readImage } from "./server.js";
import { DEFAULTS, ROLES, about, described, objection, order, same, state } from "./state.js";
import { forget, forgetAll, store, stored } from "./storage.js";
import { $, dropUrls, make, render, urlOf } from "./view.js";

const MOST_RUNS = 4; // a browser has six connections to a server, and previews need some
const SETTLE_MS = 400;
const reading = new WeakMap(); // for each image, the promise of its being read
let pasteInto = "content";
let settling;

function change(changes = {}) {
  Object.assign(state, changes);
  render();
}

// At a phone's width the output is below the controls.
const reveal = (selector) => $(selector).scrollIntoView({ block: "nearest" });

function fail(failure) {
  change({ failure, status: "" });
  reveal("#failure");
}

function choose(role, name, load, brushed = false) {
  const image = { name, brushed };
  const before = state.images.content;
  const read = async () => {
    Object.assign(image, await readImage(role, name, load));
    const outdated = state.images.content === image && image.digest !== before?.digest && state.images.mask?.brushed;
    if (outdated) delete state.images.mask;
    change();
  };
  reading.set(image, read());
  state.images[role] = image;
  pasteInto = role === "content" ? "style" : "content";
  change({ failure: null });
  return image;
}

async function stylize() {
  clearTimeout(settling);
  const wanted = order();
  if (objection(wanted)) return fail({ error: objection(wanted) });
  if (state.runs.some((run) => same(run.order, wanted))) return;
  if (state.runs.length >= MOST_RUNS) return fail({ error: "Four pictures are under way. Wait for one, or press Stop." });
  const run = { order: wanted, id: Date.now(), stage: "Painting…", stopper: new AbortController() };
  change({ runs: [...state.runs, run], failure: null, status: "" });
  reveal("#status");
  const answer = await paint(run).catch((error) => ({ detail: String(error) }));
  if (!state.runs.includes(run)) return;
  state.runs = state.runs.filter((other) => other !== run);
  if (answer.picture) keep({ id: run.id, order: wanted, ...answer });
  else fail({ error: "The server did not answer. Is stylevar ui still running?", ...answer });
}

async function paint(run) {
  const images = Object.entries(run.order.images);
  await Promise.all(images.map(([, image]) => reading.get(image)));
  const error = images.map(([, image]) => image.problem).find(Boolean);
  if (error) return { error };
  const files = Object.fromEntries(images.map(([role, image]) => [role, image.file]));
  for await (const event of post("/paint", { ...files, ...run.order.settings }, run.stopper.signal)) {
    if (event.picture) return { ...event, picture: await blobOf(event.picture), preview: await blobOf(event.preview) };
    if (!event.stage) return event;
    Object.assign(run, event);
    change();
  }
  return {};
}

function keep(result) {
  const repeated = state.results.filter((old) => same(old.order, result.order) && old.command === result.command);
  const results = [result, ...state.results.filter((old) => !repeated.includes(old))].sort((a, b) => b.id - a.id);
  change(results[0] === result ? { results, shown: result, compare: 0 } : { results });
  $("#after").decode().then(() => reveal("#frame"), () => {});
  store(result).then(
    () => repeated.forEach(forget),
    (error) => fail({ error: "This browser could not keep the picture, so download it before you leave.", detail: String(error) }),
  );
}

function show(result) {
  const { images, settings } = result.order;
  const typed = Object.entries(settings).map(([name, value]) => [name, typeof value === "number" ? String(value) : value]);
  change({ shown: result, compare: 0, failure: null, images: { ...images }, form: { ...state.form, ...Object.fromEntries(typed) } });
}

function stop(status) {
  clearTimeout(settling);
  for (const run of state.runs) run.stopper.abort();
  change({ runs: [], status });
  $("#stylize").focus({ preventScroll: true });
}

async function clear() {
  if (!confirm("Delete all the results and images that this browser keeps?")) return;
  stop("");
  await forgetAll().catch((error) => fail({ error: "The results could not be deleted.", detail: String(error) }));
  change({ results: [], shown: null, images: {}, form: { ...DEFAULTS } });
  dropUrls();
}

const save = (blob, download) => make("a", { href: urlOf(blob), download }).click();
function download() {
  const { content, style, words } = described(state.shown.order);
  save(state.shown.picture, `${content}__${style}_${words.join("_").replace(/[ ()%]/g, "")}.png`);
}

function setUpInput(role) {
  const section = $(`#${role}`);
  section.append($("#input").content.cloneNode(true));
  section.querySelector("b").textContent = section.dataset.title;
  const input = section.querySelector("input");
  input.onfocus = () => (pasteInto = role);
  input.onchange = () => {
    const [file] = input.files;
    if (file) choose(role, file.name, () => file);
    input.value = ""; // so that the same file can be chosen again
  };
  section.querySelector(".remove").onclick = () => (delete state.images[role], change({ failure: null }), input.focus());
  const folder = role === "second" ? "style" : role;
  for (const name of about.examples[folder] ?? []) {
    const src = `/examples/${folder}/${encodeURIComponent(name)}`;
    const onclick = () => choose(role, name, () => blobOf(src));
    section.querySelector(".examples").append(make("button", { type: "button", onclick }, make("img", { src, alt: name })));
  }
}

// A slider paints once it has been let go and has rested, and only if there is a picture to change.
function setUpSlider(slider) {
  let held = false;
  let moved = false;
  const settle = () => {
    clearTimeout(settling);
    if (moved && !held && (state.shown || state.runs.length)) settling = setTimeout(() => ((moved = false), stylize()), SETTLE_MS);
  };
  slider.onchange = () => ((moved = true), settle());
  slider.onpointerdown = () => clearTimeout(settling);
  slider.onkeydown = () => ((held = true), settle());
  slider.onkeyup = slider.onblur = () => void (held && ((held = false), settle()));
}

$("#model").textContent = about.model;
$("[name=method]").append(...about.methods.map(({ name, title }) => make("option", { value: name }, title)));
ROLES.forEach(setUpInput);
document.querySelectorAll("[name][type=range]").forEach(setUpSlider);
onBrushed((load) => choose("mask", "mask.png", load, true));
document.onpaste = ({ clipboardData: { files: [file] } }) => file && choose(pasteInto, file.name, () => file);
$("#controls").oninput = ({ target }) => {
  if (target.id === "brushing") change({ brushing: target.checked });
  if (!target.name) return;
  state.form[target.name] = target.type === "checkbox" ? target.checked : target.value;
  change({ failure: null });
};
$("#controls").onsubmit = (event) => (event.preventDefault(), stylize());
for (const button of document.querySelectorAll(".primary")) button.onclick = (event) => event.detail < 2; // one run for a double click
$("#stop").onclick = () => stop("Stopped.");
$("#compare").oninput = ({ target }) => change({ compare: target.valueAsNumber });
$("#history").onclick = ({ target }) => target.closest("button") && show(target.closest("button").result);
$("#download").onclick = download;
$("#save-mask").onclick = () => save(state.shown.order.images.mask.file, state.shown.order.images.mask.name);
$("#clear").onclick = clear;
window.onbeforeunload = (event) => void (state.runs.length && event.preventDefault());

render();
state.results.push(...(await stored().catch(() => [])).reverse());
if (state.results.length && !Object.keys(state.images).length) show(state.results[0]);
else render();
