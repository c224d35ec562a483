import { load } from "./adm/index.js";
import { Easel, paint } from "./easel.js";

const $ = (id) => document.getElementById(id);
const numberIn = (id) => ($(id).value === "" ? undefined : $(id).valueAsNumber);
const easel = new Easel($("easel"), $("brush"));
let model;
let running; // the AbortController of the job in progress
let stem; // of the name under which the easel's picture is saved

/** Runs one job at a time. `work` takes the module's options, and gives the closing message. */
async function job(title, work) {
  if (running) return;
  const opener = document.activeElement;
  running = new AbortController();
  const { signal } = running;
  const started = performance.now();
  const onProgress = (done, total) => Object.assign($("progress"), { max: total, value: done });
  $("progress").removeAttribute("value");
  show(`${title}…`);
  try {
    const done = await work({ signal, onProgress });
    end(`${done} in ${((performance.now() - started) / 1000).toFixed(1)} s.`);
  } catch (error) {
    end(signal.aborted ? "Stopped." : "", signal.aborted ? "" : error.message);
  }

  function end(status, error) {
    if (document.activeElement === $("stop")) opener.focus();
    running = undefined;
    show(status, error);
  }
}

// Messages quote files, so they are only ever set as text.
function show(status, error = "") {
  $("status").textContent = status;
  $("error").textContent = error;
  $("progress").hidden = $("stop").hidden = !running;
  easel.isLocked = Boolean(running);
  // Not `disabled`, which would drop the keyboard's focus.
  $("draw").ariaDisabled = Boolean(running) || model?.info.kind !== "unet";
  $("fill").ariaDisabled = Boolean(running) || !model || !easel.picture;
  $("undo").ariaDisabled = $("save").ariaDisabled = Boolean(running) || !easel.picture;
}

/** `getFile` takes a signal. A file that is refused leaves the present model in place. */
function openModel(getFile) {
  return job("Loading the model", async ({ signal }) => {
    const file = await getFile(signal);
    const loaded = await load(file, { signal });
    const { kind, width, height, class_count, weight_type, threads } = loaded.info;
    if (kind !== "unet" && kind !== "inpainter") {
      loaded.close();
      throw new Error(
        `${file.name}: this model's kind is "${kind}", and the page needs one that draws or fills ` +
          "pictures by itself; open another.",
      );
    }
    model?.close();
    model = loaded;
    $("model-name").textContent = file.name;
    $("model-facts").textContent = [
      `${width} × ${height}`,
      ...(class_count ? [`${class_count} classes`] : []),
      weight_type,
      `${threads}\u00a0${threads === 1 ? "thread" : "threads"}`,
    ].join(" · ");
    Object.assign($("class"), { value: "", max: class_count - 1 });
    $("class").parentElement.hidden = class_count === 0;
    $("count").value = width * height > 64 * 64 ? 1 : width * height > 16 * 16 ? 4 : 12;
    return kind === "unet" ? "Ready to draw. Loaded" : "Open a picture to fill. Loaded";
  });
}

function openPicture(file) {
  return job("Opening the picture", async () => {
    const bitmap = await createImageBitmap(file).catch(() => {
      throw new Error(`${file.name}: this browser cannot read it; save it as a PNG or JPEG file.`);
    });
    const { width, height } = bitmap;
    const pen = new OffscreenCanvas(width, height).getContext("2d");
    pen.drawImage(bitmap, 0, 0);
    choose(pen.getImageData(0, 0, width, height), file.name.replace(/\.[^.]*$/, ""));
    return `Opened ${file.name}`;
  });
}

function choose(picture, name, tile) {
  for (const other of $("gallery").children) other.ariaCurrent = other === tile;
  easel.open(picture);
  stem = name;
}

function addTile(seed) {
  const tile = $("gallery").appendChild(document.createElement("button"));
  const { width, height } = model.info;
  tile.append(Object.assign(document.createElement("canvas"), { width, height }), `seed ${seed}`);
  return tile;
}

async function draw(controls) {
  const [seed, num_samples] = [numberIn("seed"), numberIn("count")];
  const options = { seed, num_samples, steps: numberIn("steps"), labels: numberIn("class") };
  await model.plan({ ...options, signal: controls.signal }); // a refusal leaves the gallery alone
  $("gallery").replaceChildren();
  const tiles = Array.from({ length: num_samples }, (_, i) => addTile(seed + i));
  const onPreview = (some, first) =>
    some.forEach((one, i) => paint(tiles[first + i].firstChild, one));
  const pictures = await model.sample({ ...options, ...controls, onPreview }).catch((error) => {
    $("gallery").replaceChildren();
    throw error;
  });
  onPreview(pictures, 0);
  tiles.forEach((tile, i) => {
    tile.onclick = () => running || choose(pictures[i], `seed_${seed + i}`, tile);
  });
  if (!easel.holdsWork) choose(pictures[0], `seed_${seed}`, tiles[0]);
  $("seed").value = seed + num_samples;
  return `Drew ${num_samples} ${num_samples === 1 ? "picture" : "pictures"}`;
}

async function fill(controls) {
  const mask = easel.mask();
  if (!mask.data.includes(255)) throw new Error("Paint a hole on the picture first.");
  const label = model.info.class_count ? (numberIn("class") ?? easel.picture.label) : undefined;
  if (model.info.class_count && label === undefined) {
    throw new Error("This model needs to know what the picture shows; enter its class.");
  }
  const seed = numberIn("seed");
  const options = { mask, seed, steps: numberIn("steps"), labels: label, ...controls };
  const [filled] = await model.restore("inpaint", easel.picture, options);
  easel.replace(filled);
  stem = `${stem.replace(/_filled$/, "")}_filled`;
  $("seed").value = seed + 1;
  return "Filled the hole";
}

function save() {
  $("picture").toBlob((png) => {
    const href = URL.createObjectURL(png);
    Object.assign(document.createElement("a"), { href, download: `${stem}.png` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

function open(file, isPicture) {
  if (!file) return;
  if (running) $("error").textContent = `Wait or stop, and then open ${file.name} again.`;
  else if (isPicture) openPicture(file);
  else openModel(() => file);
}

const ifEnabled = (id, action) => $(id).ariaDisabled === "false" && action();
$("settings").onsubmit = (event) => {
  event.preventDefault();
  ifEnabled("draw", () => job("Drawing", draw));
};
$("fill").onclick = () =>
  ifEnabled("fill", () => $("settings").reportValidity() && job("Filling", fill));
$("undo").onclick = () => ifEnabled("undo", () => easel.undo());
$("save").onclick = () => ifEnabled("save", save);
$("stop").onclick = () => running?.abort();
document.onkeydown = (event) => void (event.key === "Escape" && running?.abort());

for (const input of [$("model-file"), $("picture-file")]) {
  input.onchange = () => {
    open(input.files[0], input === $("picture-file"));
    input.value = ""; // so that the same file can be chosen again
  };
}
document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", event.type === "dragover");
      const [file] = event.type === "drop" ? event.dataTransfer.files : [];
      open(file, file?.type.startsWith("image/"));
    };

openModel(async (signal) => {
  const response = await fetch("model.gguf", { signal });
  if (!response.ok) throw new Error("There is no model.gguf beside this page; open a model.");
  return new File([await response.blob()], "model.gguf");
});
