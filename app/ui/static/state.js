// All that the page knows. Events change this, and `render` in view.js then shows it.
export const ROLES = ["content", "style", "second", "mask"];
export const DEFAULTS = { method: "stylevar", strength: "0", stroke_size: "1", seed: "0", mix: "50", keep_colors: false };
export const about = await (await fetch("/about")).json();

export const state = {
  images: {}, // by role: a name, and once it has been read a file, a digest and a preview or a problem
  form: { ...DEFAULTS }, // as typed
  runs: [], // each with its order, its progress and a way to stop it
  results: [], // the newest first
  shown: null,
  compare: 0,
  brushing: false,
  status: "",
  failure: null,
};

export const methodOf = (form) => about.methods.find(({ name }) => name === form.method) ?? about.methods[0];

// What the controls ask for now. A setting that does not apply is left out.
export function order() {
  const { images, form } = state;
  const method = methodOf(form);
  const number = (text) => (text === "" ? NaN : Number(text));
  const settings = { method: method.name, strength: number(form.strength), keep_colors: form.keep_colors };
  settings.seed = method.seeded ? number(form.seed) : 0;
  if (method.upscaled) settings.stroke_size = number(form.stroke_size);
  if (images.second) settings.mix = number(form.mix);
  return { images: { ...images }, settings, title: method.title };
}

export function objection({ images, settings: { strength, seed, stroke_size = 1 } }) {
  if (!images.content || !images.style) return "Add a photograph and a style image first.";
  if (!(Math.abs(strength) <= 1)) return "Strength must be from -1 to 1.";
  if (!(stroke_size >= 0.5 && stroke_size <= 4)) return "Stroke size must be from 0.5 to 4.";
  if (!Number.isInteger(seed) || Math.abs(seed) >= 1e9) return "Seed must be a whole number of up to nine digits.";
}

// Images are known by their bytes, so choosing the same one again changes nothing.
export function same(a, b) {
  const equal = (x, y) => x === y || (x?.digest && x.digest === y?.digest);
  return JSON.stringify(a.settings) === JSON.stringify(b.settings) && ROLES.every((role) => equal(a.images[role], b.images[role]));
}

export function described({ images, settings, title }) {
  const stem = (role) => images[role].name.replace(/\.[^.]*$/, "").slice(0, 60);
  const words = [title, `strength ${settings.strength}`];
  if (settings.seed) words.push(`seed ${settings.seed}`);
  if ((settings.stroke_size ?? 1) !== 1) words.push(`strokes ${settings.stroke_size}`);
  if (images.second) words.push(`${settings.mix}% ${stem("second")}`);
  if (images.mask) words.push("masked");
  if (settings.keep_colors) words.push("own colours");
  return { content: stem("content"), style: stem("style"), words };
}
