// The one place that makes the page show the state.
import { showMask } from "./brush.js";
import { ROLES, described, methodOf, order, same, state } from "./state.js";

export const $ = (selector) => document.querySelector(selector);
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const urls = new Map();
export const urlOf = (blob) => urls.get(blob) ?? urls.set(blob, URL.createObjectURL(blob)).get(blob);
export function dropUrls() {
  urls.forEach((url) => URL.revokeObjectURL(url));
  urls.clear();
}

function setPicture(element, blob) {
  element.hidden = !blob;
  if (!blob) element.removeAttribute("src");
  else if (element.src !== urlOf(blob)) element.src = urlOf(blob);
}

// Setting the same text again would make a screen reader repeat it, and would end a selection.
function setText(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
}

function renderControls() {
  const { images, form, runs, brushing } = state;
  for (const role of ROLES) {
    const image = images[role];
    setPicture($(`#${role} .drop img`), image?.preview);
    setText($(`#${role} .drop span`), image?.name ?? "Choose, drop or paste an image");
    setText($(`#${role} .problem`), image?.problem);
    $(`#${role} .remove`).hidden = !image || role === "content" || role === "style";
  }
  for (const control of $("#controls").querySelectorAll("[name]")) {
    const property = control.type === "checkbox" ? "checked" : "value";
    if (control[property] !== form[control.name]) control[property] = form[control.name];
  }
  $("#seed-row").hidden = !methodOf(form).seeded;
  $("#stroke-row").hidden = !methodOf(form).upscaled;
  $("#mix-row").hidden = !images.second;
  setText($("#mix"), `${form.mix}%`);
  $("#brushing").checked = brushing;
  $("#brush").hidden = !(brushing && images.content?.preview);
  setPicture($("#easel img"), images.content?.preview);
  showMask(images.content, images.mask);
  $("#stop").disabled = !runs.length;
}

function renderMessages() {
  const { runs, status, failure } = state;
  const { stage, share } = runs.at(-1) ?? {};
  setText($("#status"), runs.length ? stage + (runs.length > 1 ? ` ${runs.length} pictures are under way.` : "") : status);
  $("#progress").hidden = !runs.length;
  if (share) $("#progress").value = share;
  else $("#progress").removeAttribute("value");
  $("#failure").hidden = !failure;
  setText($("#failure > p"), failure?.error);
  $("#failure details").hidden = !failure?.detail;
  setText($("#failure details p"), failure?.detail);
}

function renderResult() {
  const { shown, compare, images } = state;
  const unread = Object.values(images).some((image) => !image.digest && !image.problem);
  const stale = Boolean(shown) && !same(order(), shown.order);
  $("#frame").classList.toggle("stale", stale && !unread);
  $("#stale").hidden = !stale || unread;
  $("#empty").hidden = Boolean(shown);
  $("#picture").hidden = $("#about-result").hidden = !shown;
  setPicture($("#after"), shown?.preview);
  setPicture($("#before"), shown?.order.images.content.preview);
  $("#compare").value = compare;
  $("#before").style.clipPath = `inset(0 ${100 - compare}% 0 0)`;
  $("#download").disabled = !shown || stale;
  const { content, style } = shown ? described(shown.order) : {};
  setText($("#made"), shown ? `${content} in the style of ${style}, made with ${shown.made}` : "");
  $("#notes").replaceChildren(...(shown?.notes ?? []).map((note) => make("li", {}, note)));
  setText($("#again pre"), shown?.command);
  $("#save-mask").hidden = !shown?.order.images.mask;
}

const buttons = new WeakMap();
function buttonFor(result) {
  const { content, style, words } = described(result.order);
  const thumbnail = make("img", { src: urlOf(result.preview), alt: "", loading: "lazy" });
  const caption = [make("b", {}, `${content} + ${style}`), words.join(", ")];
  return buttons.set(result, make("button", { result }, thumbnail, ...caption)).get(result);
}

function renderHistory() {
  const wanted = state.results.map((result) => buttons.get(result) ?? buttonFor(result));
  const present = [...$("#history").children];
  if (wanted.length !== present.length || wanted.some((button, i) => button !== present[i])) $("#history").replaceChildren(...wanted);
  for (const button of wanted) button.ariaCurrent = button.result === state.shown;
  $("#kept").hidden = !wanted.length;
}

export function render() {
  renderControls();
  renderMessages();
  renderResult();
  renderHistory();
}
