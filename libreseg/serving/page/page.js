// The page's behaviour. Names from the model or a file only ever go into `textContent`.

import { cutOut, indexMap, maskPicture, overlay } from "./masks.js";

const LONGEST_SHOWN_SIDE = 1400;

const element = (id) => document.getElementById(id);
const canvas = element("picture");

const state = {
  token: "",
  defaultConf: 0,
  request: null, // the one under way
  file: null,
  photo: null, // an ImageBitmap
  answer: null,
  shown: [], // the segments that pass the class filter
  indices: null, // their indexMap
  rows: new Map(), // each one's button
  selected: new Set(),
  pointed: null,
};

// ---- Talking to the server

function report(message) {
  element("error").textContent = message;
  element("error").hidden = !message;
}

const authorization = () => (state.token ? `Bearer ${state.token}` : "");

async function describeModel() {
  const response = await fetch("model", { headers: { Authorization: authorization() } });
  element("login").hidden = response.ok;
  report(response.ok || !state.token ? "" : "That token was not accepted.");
  if (!response.ok) return element("token").focus();
  const model = await response.json();
  element("model").textContent = `${model.task} segmentation, ${model.names.length} classes`;
  element("conf").value = state.defaultConf = model.conf;
  showConf();
}

/** Resolves with the finished request. fetch cannot tell how far an upload has come. */
function post(file, query) {
  state.request?.abort();
  const request = (state.request = new XMLHttpRequest());
  const progress = element("progress");
  progress.hidden = false;
  progress.value = 0;
  element("status").textContent = `Sending ${file.name}`;
  request.upload.onprogress = (event) => (progress.value = event.loaded / (event.total || 1));
  request.upload.onload = () => {
    progress.removeAttribute("value");
    element("status").textContent = `Segmenting ${file.name}`;
  };
  request.open("POST", `predict?${query}`);
  request.responseType = "json";
  request.setRequestHeader("Authorization", authorization());
  request.send(file);
  return new Promise((resolve) => (request.onloadend = () => resolve(request)));
}

/** Null for a format that the browser may not show, or not turn upright as the server does. */
async function decodedHere(file) {
  return ["image/jpeg", "image/png"].includes(file.type) ? createImageBitmap(file).catch(() => null) : null;
}

async function segment(file) {
  report("");
  const query = new URLSearchParams();
  if (Number(element("conf").value) !== state.defaultConf) query.set("conf", element("conf").value);
  let photo = file === state.file ? state.photo : await decodedHere(file);
  if (!photo) query.set("picture", "true");

  const request = await post(file, query);
  if (request !== state.request) return;
  const answer = request.response;
  element("progress").hidden = true;
  if (request.status !== 200) {
    element("status").textContent = state.file?.name ?? "";
    const reason = typeof answer?.detail === "string" ? answer.detail : "The server did not answer.";
    return report(`${file.name}: ${reason}`);
  }
  photo ??= await createImageBitmap(new Blob([Uint8Array.from(atob(answer.picture), (byte) => byte.charCodeAt(0))]));
  if (file !== state.file) element("class").value = "";
  answer.segments = answer.segments.filter((segment) => segment.color); // all but a background
  Object.assign(state, { file, photo, answer });
  showAnswer();
}

// ---- Showing the answer

function showConf() {
  element("conf-value").textContent = Number(element("conf").value).toFixed(2);
}

function showAnswer() {
  const { width, height, segments, speed } = state.answer;
  const longSide = Math.max(width, height);
  const scale = Math.min(LONGEST_SHOWN_SIDE / longSide, 1);
  [canvas.width, canvas.height] = [width, height].map((length) => Math.max(1, Math.round(length * scale)));
  canvas.style.setProperty("--aspect", width / height);
  element("hint").hidden = true;
  canvas.hidden = element("results").hidden = false;

  const milliseconds = Object.values(speed).reduce((sum, stage) => sum + stage, 0);
  element("status").textContent = `${state.file.name} · ${width} × ${height} · ${Math.round(milliseconds)} ms`;

  const filter = element("class");
  const chosen = filter.value;
  const names = [...new Set(segments.map((segment) => segment.name))].sort();
  filter.replaceChildren(new Option("All classes", ""), ...names.map((name) => new Option(name, name)));
  filter.value = names.includes(chosen) ? chosen : "";
  showSegments();
}

function showSegments() {
  const name = element("class").value;
  state.shown = state.answer.segments.filter((segment) => !name || segment.name === name);
  state.indices = indexMap(state.shown, canvas.width, canvas.height);
  state.rows = new Map(state.shown.map((segment) => [segment, segmentButton(segment)]));
  state.selected.clear();
  state.pointed = null;

  const items = [...state.rows.values()].map((button) => child("li", "", button));
  element("segments").replaceChildren(...items);
  element("count").textContent = state.shown.length || "none found";
  for (const id of ["save-cutout", "save-mask"]) element(id).disabled = !state.shown.length;
  draw();
}

function child(tag, className, ...content) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...content);
  return node;
}

function segmentButton(segment) {
  const swatch = child("span", "swatch");
  swatch.style.background = `rgb(${segment.color})`;
  const score = segment.score === undefined ? "" : `${segment.score.toFixed(2)} · `;
  const figures = child("span", "figures", `${score}${(100 * segment.fraction).toFixed(1)}%`);
  figures.title = `${score && "Confidence and "}share of the photo`;
  const button = child("button", "", swatch, child("span", "name", segment.name), figures);
  button.onpointerenter = button.onfocus = () => point(segment);
  button.onpointerleave = button.onblur = () => point(null);
  button.onclick = () => toggle(segment);
  return button;
}

function draw() {
  const lit = new Set([...state.selected, state.pointed].filter(Boolean));
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(state.photo, 0, 0, canvas.width, canvas.height);
  context.drawImage(overlay(state.shown, state.indices, canvas.width, lit), 0, 0);

  for (const [segment, button] of state.rows) {
    button.classList.toggle("lit", lit.has(segment));
    button.setAttribute("aria-pressed", state.selected.has(segment));
  }
  element("scope").textContent = state.selected.size ? `the ${state.selected.size} selected` : "all that are shown";
}

function point(segment) {
  if (segment === state.pointed) return;
  state.pointed = segment;
  draw();
}

function toggle(segment) {
  if (!segment) state.selected.clear();
  else if (!state.selected.delete(segment)) state.selected.add(segment);
  draw();
}

function segmentUnder(event) {
  const column = Math.floor((event.offsetX / canvas.clientWidth) * canvas.width);
  const row = Math.floor((event.offsetY / canvas.clientHeight) * canvas.height);
  return state.shown[state.indices[row * canvas.width + column] - 1] ?? null;
}

/** Scrolls only the list, so that the photo stays under the pointer. */
function reveal(button) {
  const list = element("segments");
  const [outer, inner] = [list.getBoundingClientRect(), button.getBoundingClientRect()];
  list.scrollTop += Math.min(0, inner.top - outer.top) + Math.max(0, inner.bottom - outer.bottom);
}

// ---- Downloads

const chosenSegments = () => (state.selected.size ? [...state.selected] : state.shown);

function download(blob, ending) {
  const link = document.createElement("a");
  link.download = state.file.name.replace(/\.[^.]*$/, "") + ending;
  link.href = URL.createObjectURL(blob);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

element("save-cutout").onclick = () => {
  cutOut(state.photo, chosenSegments()).toBlob((blob) => download(blob, "-cutout.png"));
};
element("save-mask").onclick = () => maskPicture(chosenSegments()).toBlob((blob) => download(blob, "-mask.png"));
element("save-json").onclick = () => {
  const { width, height } = state.answer;
  download(new Blob([JSON.stringify({ width, height, segments: chosenSegments() })]), ".json");
};

// ---- Input

function take(files) {
  if (files.length) segment(files[0]);
  else report("That holds no file. Drop or paste the photo itself, not its address.");
}

element("choose").onclick = () => element("file").click();
element("file").onchange = (event) => {
  take([...event.target.files]);
  event.target.value = "";
};
element("sample").onclick = async () => take([new File([await (await fetch("sample")).blob()], "sample")]);
document.addEventListener("paste", (event) => event.target !== element("token") && take(event.clipboardData.files));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  take(event.dataTransfer.files);
};

element("login").onsubmit = (event) => {
  event.preventDefault();
  state.token = element("token").value.trim();
  describeModel();
};
element("conf").oninput = showConf;
element("conf").onchange = () => segment(state.file);
element("class").onchange = showSegments;
canvas.onpointermove = (event) => {
  point(segmentUnder(event));
  if (state.pointed) reveal(state.rows.get(state.pointed));
};
canvas.onpointerleave = () => point(null);
canvas.onclick = (event) => toggle(segmentUnder(event));

describeModel();
