// The slices of one subject, from the files that layers.py writes. Places are [slice, row, column].
const BACKGROUNDS = ["scan", "reconstruction", "heatmap"];
const OUTLINES = {
  brain: "Analysed voxels",
  lesion: "Lesion",
  bright: "Bright lesion",
  dark: "Dark lesion",
  correction: "Correction",
  truth: "True mask",
};
const ZOOM = 3;
const look = { background: "scan", overlay: true, off: new Set() }; // kept from one subject to the next
let stack = null;

// The file's content, or null if it is missing or damaged.
function loadLayers(path) {
  return new Promise((resolve) => {
    const script = html("script", { src: urlOf(path) });
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script.content ?? null);
    };
    document.head.append(script);
  });
}

// The subject's layers by name, and the files that could not be read. Null without the scan's.
async function loadStack(files) {
  const wanted = [["", files.scan_layers], ["", files.lesion_layers], ["truth", files.truth_layer], ["correction", files.correction_layer]]
    .filter(([, path]) => path);
  const contents = await Promise.all(wanted.map(([, path]) => loadLayers(path)));
  if (!contents[0]?.layers.scan) return null;
  const layers = {};
  for (const [index, [name]] of wanted.entries()) {
    for (const [own, layer] of Object.entries(contents[index]?.layers ?? {})) layers[name || own] = layer;
  }
  const unread = wanted.filter((_, index) => !contents[index]).map(([, path]) => path);
  return { ...contents[0], ...extentOf(layers), layers, unread, zoomed: false, pointer: null };
}

// The box around all layers, and for each slice in it the voxels of its largest lesion mask.
function extentOf(layers) {
  const drawn = Object.values(layers).filter((layer) => layer.slices.length);
  const start = [0, 1, 2].map((axis) => Math.min(...drawn.map((layer) => layer.start[axis])));
  const stop = [0, 1, 2].map((axis) => Math.max(...drawn.map((layer) => layer.stop[axis])));
  const count = (name, index) => layers[name]?.voxels[start[0] + index - layers[name].start[0]] ?? 0;
  const load = Array.from({ length: stop[0] - start[0] }, (_, index) => {
    const found = count("lesion", index) + count("bright", index) + count("dark", index);
    return Math.max(found, count("correction", index), count("truth", index));
  });
  const most = Math.max(...load);
  return { start, stop, load, index: most ? load.indexOf(most) : load.length >> 1 };
}

// All of a layer's pictures are in the page at once, so that scrolling never waits for one.
function layerElement(name, { start, stop, slices }) {
  const place = { id: `layer-${name}`, transform: `translate(${start[2]} ${start[1]})` };
  if (name in OUTLINES) return svg("g", place, svg("path", { class: `outline ${name}`, transform: "scale(.5)" }));
  const size = { width: stop[2] - start[2], height: stop[1] - start[1], display: "none" };
  return svg("g", place, ...slices.map((jpeg) => svg("image", { href: `data:image/jpeg;base64,${jpeg}`, ...size })));
}

function legendEntry(name) {
  const box = html("input", { type: "checkbox" });
  box.checked = !look.off.has(name);
  box.onchange = () => {
    look.off[box.checked ? "delete" : "add"](name);
    drawSlice();
  };
  return html("label", { class: name }, box, OUTLINES[name]);
}

function showStack(loaded, sided) {
  stack = loaded;
  $(".stage").classList.toggle("empty", !stack);
  if (!stack) return $("#layers").replaceChildren();
  const { layers, load, spacing_mm } = stack;
  const outlines = Object.keys(OUTLINES).filter((name) => name in layers);
  const names = [...BACKGROUNDS.filter((name) => name in layers), ...outlines];
  $("#layers").replaceChildren(...names.map((name) => layerElement(name, layers[name])));
  $("#layers").setAttribute("transform", `scale(${spacing_mm[2]} ${spacing_mm[1]})`);
  $("#layers").classList.toggle("corrected", "correction" in layers);
  $("#legend").replaceChildren(...outlines.map(legendEntry));
  for (const [index, letter] of $$("#sides b").entries()) letter.textContent = sided ? stack.sides[index] : "?";
  $("#depth").max = load.length - 1;
  const most = Math.max(...load);
  const bar = (voxels, index) => (voxels ? `M${index - 0.4} 1h.8v${-0.1 - 0.9 * Math.sqrt(voxels / most)}h-.8z` : "");
  $("#profile").setAttribute("viewBox", `0 0 ${Math.max(load.length - 1, 1)} 1`);
  $("#profile path").setAttribute("d", load.map(bar).join(""));
  drawSlice();
}

function drawSlice() {
  if (!stack) return;
  const background = look.background in stack.layers ? look.background : "scan";
  for (const [name, layer] of Object.entries(stack.layers)) {
    const [children, own] = [$(`#layer-${name}`).children, stack.start[0] + stack.index - layer.start[0]];
    if (name in OUTLINES) {
      children[0].setAttribute("d", (look.overlay && !look.off.has(name) && layer.slices[own]) || "");
    } else {
      $(`#layer-${name} [display=inline]`)?.setAttribute("display", "none");
      if (name === background) children[own]?.setAttribute("display", "inline");
    }
  }
  for (const button of $$("#backgrounds button")) {
    button.hidden = !(button.dataset.layer in stack.layers);
    button.ariaPressed = button.dataset.layer === background;
  }
  $("#overlay").ariaPressed = look.overlay;
  $("#zoom").ariaPressed = stack.zoomed;
  $("#legend").hidden = !look.overlay;
  $("#scale").hidden = background !== "heatmap";
  $("#depth").value = stack.index;
  $("#position").value = `Slice ${stack.index + 1} of ${stack.load.length} · ${+stack.spacing_mm[0].toFixed(1)} mm`;
  $("#slices").setAttribute("viewBox", viewBox().join(" "));
}

// In millimetres. A zoomed view keeps still what was under the pointer.
function viewBox() {
  const { start, stop, spacing_mm, zoomed, pointer } = stack;
  const corner = [2, 1].map((axis) => start[axis] * spacing_mm[axis]);
  const size = [2, 1].map((axis) => (stop[axis] - start[axis]) * spacing_mm[axis]);
  if (!zoomed) return [...corner, ...size];
  const { width, height } = $("#slices").getBoundingClientRect();
  const scale = Math.min(width / size[0], height / size[1]);
  const fixed = corner.map((edge, axis) => edge + size[axis] / 2 + (pointer?.[axis] ?? 0) / scale);
  return [...corner.map((edge, axis) => fixed[axis] + (edge - fixed[axis]) / ZOOM), ...size.map((mm) => mm / ZOOM)];
}

function changeStack(change) {
  if (!stack) return;
  Object.assign(stack, change(stack));
  stack.index = Math.max(0, Math.min(stack.index, stack.load.length - 1));
  drawSlice();
}

function changeLook(change) {
  Object.assign(look, change);
  drawSlice();
}

const scrollSlices = (step) => changeStack(({ index }) => ({ index: index + step }));
const toggleZoom = () => changeStack(({ zoomed }) => ({ zoomed: !zoomed }));
const toggleOverlay = () => changeLook({ overlay: !look.overlay });

function nextLesionSlice({ load, index }) {
  const marked = [...load.keys()].filter((slice) => load[slice]);
  return { index: marked.find((slice) => slice > index) ?? marked[0] ?? index };
}

// A notch of a mouse's wheel is one slice, and a touchpad's small steps add up to one.
let wheeled = 0;
$("#screen").addEventListener("wheel", (event) => {
  if (!stack || event.ctrlKey) return;
  event.preventDefault();
  wheeled += event.deltaY;
  if (Math.abs(wheeled) < 25) return;
  scrollSlices(-Math.sign(wheeled));
  wheeled = 0;
}, { passive: false });

$("#slices").onpointermove = ({ clientX, clientY }) => {
  if (!stack) return;
  const { x, y, width, height } = $("#slices").getBoundingClientRect();
  stack.pointer = [clientX - x - width / 2, clientY - y - height / 2];
  if (stack.zoomed) drawSlice();
};
$("#slices").onclick = $("#zoom").onclick = toggleZoom;
$("#overlay").onclick = toggleOverlay;
$("#depth").oninput = (event) => changeStack(() => ({ index: event.target.valueAsNumber }));
for (const button of $$("#backgrounds button")) button.onclick = () => changeLook({ background: button.dataset.layer });
