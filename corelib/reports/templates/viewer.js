// One viewer: the element round this script. Lengths are millimetres along its axes, which point left, back and up.
(async (root) => {
  "use strict";
  const scene = JSON.parse(root.querySelector("script[type='application/json']").textContent);
  const form = root.querySelector("form"), controls = form.elements, { sides, first, step } = scene.lattice;
  const switches = root.querySelectorAll(".legend input");
  // The axis that is cut, those that run across and down the screen, and the sign of the last.
  const VIEWS = [
    { name: "Axial", cut: 2, across: 0, down: 1, sign: 1, letters: "RLAP" },
    { name: "Coronal", cut: 1, across: 0, down: 2, sign: -1, letters: "RLSI" },
    { name: "Sagittal", cut: 0, across: 1, down: 2, sign: -1, letters: "APSI" },
  ];
  const PIXELS = 512, LARGE_PIXELS = 900, SQUARES = 8, DASH = 7, WHEEL_PER_SLICE = 40;
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const mm = (value) => (Math.round(10 * value) / 10 + 0).toFixed(1);
  let index = [...scene.opening];
  const along = (axis) => first[axis] + index[axis] * step[axis];
  const isWashed = () => scene.dose && controls.wash.checked;
  const world = () => scene.axes.map((row) => row.reduce((sum, part, axis) => sum + part * along(axis), 0));

  // A block is a part of a volume, whose slices are tiled in one picture.
  async function decode(block) {
    const picture = new Image(), canvas = document.createElement("canvas");
    await new Promise((onload, onerror) => Object.assign(picture, { onload, onerror, src: block.picture }));
    const pen = Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d", { willReadFrequently: true });
    pen.drawImage(picture, 0, 0);
    const pixels = pen.getImageData(0, 0, picture.width, picture.height).data;
    const [width, height, depth] = block.sides, columns = picture.width / width;
    block.voxels = new Uint8Array(width * height * depth);
    block.strides = [1, width, width * height];
    for (let z = 0, to = 0; z < depth; z++) {
      for (let y = 0; y < height; y++) {
        const from = (Math.floor(z / columns) * height + y) * picture.width + (z % columns) * width;
        for (let x = 0; x < width; x++) block.voxels[to++] = pixels[4 * (from + x)];
      }
    }
  }

  // Of each position that lies in the block: its number, the offsets of the voxels round it, and the second's weight.
  function taps(block, axis, positions) {
    const last = block.sides[axis] - 1, stride = block.strides[axis], found = [];
    positions.forEach((position, number) => {
      const place = (position - block.first[axis]) / block.step[axis];
      if (place < -0.5 || place > last + 0.5) return;
      const within = clamp(place, 0, last), low = Math.floor(within);
      found.push({ number, low: low * stride, high: Math.min(low + 1, last) * stride, weight: within - low });
    });
    return found;
  }

  // Fills `values` with a layer's bytes at a pane's pixels, linearly. It returns the columns and rows that it covers.
  function section(layer, pane, values) {
    let box = null;
    values.fill(0);
    for (const block of layer.blocks) {
      const [slice] = taps(block, pane.cut, [along(pane.cut)]), voxels = block.voxels;
      const columns = taps(block, pane.across, pane.columns), rows = taps(block, pane.down, pane.rows);
      if (!slice || !columns.length || !rows.length) continue;
      box = box || [columns, rows].map((own) => [own[0].number, own[own.length - 1].number]);
      const at = (offset) => voxels[offset + slice.low] * (1 - slice.weight) + voxels[offset + slice.high] * slice.weight;
      for (const row of rows) {
        const start = row.number * pane.size;
        let known = -1, left = 0, right = 0;
        for (const column of columns) {
          if (column.low !== known) {
            known = column.low;
            left = at(row.low + known) * (1 - row.weight) + at(row.high + known) * row.weight;
            right = at(row.low + column.high) * (1 - row.weight) + at(row.high + column.high) * row.weight;
          }
          values[start + column.number] = left + (right - left) * column.weight;
        }
      }
    }
    return box;
  }

  function interpolated(value, from, to) {
    const upper = Math.max(from.findIndex((knot) => knot >= value), 1);
    return to[upper - 1] + ((to[upper] - to[upper - 1]) * (value - from[upper - 1])) / (from[upper] - from[upper - 1]);
  }

  const tableOf = (entry) => Uint8ClampedArray.from({ length: 256 }, (_, byte) => entry(byte));

  function greyTable(image) {
    const [low, high] = image.isCt && controls.window.value ? controls.window.value.split(",").map(Number) : image.window;
    return tableOf((byte) => (255 * (interpolated(byte, image.knots[1], image.knots[0]) - low)) / (high - low));
  }

  function paintImages(pane, pixels) {
    const [one, other = one] = scene.images.map((image, number) => {
      const table = greyTable(image), values = new Float32Array(pane.size ** 2), greys = new Uint8Array(values.length);
      section(image, pane, values);
      for (let at = 0; at < values.length; at++) greys[at] = table[(values[at] + 0.5) | 0];
      return greys;
    });
    const mode = controls.mode ? controls.mode.value : "Blend", blend = controls.blend ? controls.blend.value / 100 : 0;
    const square = (pixel) => Math.floor((pixel * SQUARES) / pane.size);
    // At either end of the slider, every mode shows that image alone.
    const toEnd = Math.abs(2 * blend - 1), end = blend < 0.5 ? one : other;
    const fade = (value, at) => value + (end[at] - value) * toEnd;
    const grey = {
      "Checkerboard": (at, x, y) => fade(((square(x) + square(y)) % 2 ? other : one)[at], at),
      "Split": (at, x) => (x < (1 - blend) * pane.size ? one : other)[at],
      "Difference": (at) => fade(128 + other[at] - one[at], at),
    }[mode] || ((at) => one[at] + (other[at] - one[at]) * blend);
    const isColoured = mode === "Magenta and green";
    for (let y = 0, at = 0; y < pane.size; y++) {
      for (let x = 0; x < pane.size; x++, at++) {
        pixels[4 * at] = pixels[4 * at + 2] = isColoured ? fade(one[at], at) : grey(at, x, y);
        pixels[4 * at + 1] = isColoured ? fade(other[at], at) : pixels[4 * at];
        pixels[4 * at + 3] = 255;
      }
    }
  }

  function paintDose(pane, pixels, values) {
    const { colours, opacity } = scene.dose, least = 2.55 * controls.least.value - 0.5;
    const knots = colours.map((_, number) => (255 * number) / (colours.length - 1));
    const tables = [0, 1, 2].map((part) => tableOf((byte) => interpolated(byte, knots, colours.map((own) => own[part]))));
    section(scene.dose, pane, values);
    for (let at = 0; at < values.length; at++) {
      if (values[at] < least) continue;
      for (let part = 0; part < 3; part++) {
        pixels[4 * at + part] += opacity * (tables[part][(values[at] + 0.5) | 0] - pixels[4 * at + part]);
      }
    }
  }

  // Marching squares, at half of the structure's coverage.
  function strokeContour(contour, pane, values) {
    const box = section(contour, pane, values), { pen, size } = pane, half = 127.5;
    if (!box) return;
    pen.beginPath();
    for (let y = Math.max(box[1][0] - 1, 0); y <= Math.min(box[1][1], size - 2); y++) {
      for (let x = Math.max(box[0][0] - 1, 0); x <= Math.min(box[0][1], size - 2); x++) {
        const at = y * size + x, a = values[at] - half, b = values[at + 1] - half;
        const c = values[at + size + 1] - half, d = values[at + size] - half;
        if (a > 0 === b > 0 && b > 0 === c > 0 && c > 0 === d > 0) continue;
        const isLevel = Math.abs(c + d - a - b) > Math.abs(b + c - a - d);
        if (contour.isDashed && Math.floor((isLevel ? x : y) / DASH) % 2) continue;
        const sides = [[a, b, 0, 0, 1, 0], [b, c, 1, 0, 0, 1], [d, c, 0, 1, 1, 0], [a, d, 0, 0, 0, 1]];
        sides.filter(([from, to]) => from > 0 !== to > 0).forEach(([from, to, left, top, right, down], number) => {
          const share = from / (from - to);
          pen[number % 2 ? "lineTo" : "moveTo"](x + 0.5 + left + share * right, y + 0.5 + top + share * down);
        });
      }
    }
    // The dark rim keeps it visible on a wash of its own colour.
    if (isWashed()) Object.assign(pen, { strokeStyle: "#0009", lineWidth: 4, lineCap: "round" }).stroke();
    Object.assign(pen, { strokeStyle: `rgb(${contour.colour})`, lineWidth: 2, lineCap: "round" }).stroke();
  }

  function annotate(pane) {
    const { pen, size } = pane, x = (along(pane.across) - pane.columns[0]) / pane.pixel + 0.5;
    const y = (pane.sign * (along(pane.down) - pane.rows[0])) / pane.pixel + 0.5;
    pen.beginPath();
    for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      pen.moveTo(x + 8 * right, y + 8 * down);
      pen.lineTo(x + 20 * right, y + 20 * down);
    }
    Object.assign(pen, { strokeStyle: "orange", lineWidth: 1.5 }).stroke();
    if (scene.isPicture) return;
    Object.assign(pen, { font: "bold 20px sans-serif", textAlign: "center", textBaseline: "middle" });
    Object.assign(pen, { fillStyle: "orange", strokeStyle: "black", lineWidth: 3 });
    [[14, size / 2], [size - 14, size / 2], [size / 2, 16], [size / 2, size - 14]].forEach((place, side) => {
      pen.strokeText(pane.letters[side], ...place);
      pen.fillText(pane.letters[side], ...place);
    });
  }

  // The whole slice; or when zoomed, the part round the pane's anchor.
  function frame(pane) {
    const extents = sides.map((side, axis) => side * step[axis]);
    const width = Math.max(extents[pane.across], extents[pane.down]) / 2 ** controls.zoom.value;
    pane.size = panes.length === 1 || pane.figure.classList.contains("large") ? LARGE_PIXELS : PIXELS;
    pane.pixel = width / pane.size;
    [pane.columns, pane.rows] = [[pane.across, 1], [pane.down, pane.sign]].map(([axis, sign]) => {
      const middle = first[axis] + ((sides[axis] - 1) * step[axis]) / 2, room = Math.max(extents[axis] - width, 0) / 2;
      const centre = clamp(first[axis] + pane.anchor[axis] * step[axis], middle - room, middle + room);
      return Array.from({ length: pane.size }, (_, pixel) => centre + sign * (pixel + 0.5 - pane.size / 2) * pane.pixel);
    });
  }

  function paint(pane) {
    pane.canvas.width = pane.canvas.height = pane.size;
    const picture = pane.pen.createImageData(pane.size, pane.size), values = new Float32Array(pane.size ** 2);
    paintImages(pane, picture.data);
    if (isWashed()) paintDose(pane, picture.data, values);
    pane.pen.putImageData(picture, 0, 0);
    for (const contour of scene.contours) {
      if (controls.contours.checked && switches[contour.number].checked) strokeContour(contour, pane, values);
    }
    return pane.pen.getImageData(0, 0, pane.size, pane.size);
  }

  function draw(pane) {
    frame(pane);
    // While another pane is scrolled, only the cross moves.
    const chosen = [...new FormData(form), ...[...switches].map((own) => own.checked)];
    const state = String([index[pane.cut], pane.columns[0], pane.rows[0], pane.size, chosen]);
    if (state !== pane.state) Object.assign(pane, { state, painted: paint(pane) });
    pane.pen.putImageData(pane.painted, 0, 0);
    annotate(pane);
    const isOblique = scene.axes[pane.cut][pane.cut] < 0.9999;
    const place = `${pane.name}${isOblique ? " (oblique)" : ""}, ${"xyz"[pane.cut]} = ${mm(world()[pane.cut])} mm`;
    pane.title.textContent = scene.isPicture ? "" : place;
  }

  let isDue = false;
  function update() {
    for (const pane of panes) pane.slider.value = index[pane.cut];
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      panes.forEach(draw);
      const point = world().slice(0, scene.isPicture ? 2 : 3).map(mm).join(", ");
      controls.point.value = `The cross is at (${point}) mm${scene.isPicture ? "" : ", LPS"}.`;
      if (scene.dose) {
        controls.from.value = `${+((scene.dose.top * controls.least.value) / 100).toPrecision(3)} (${controls.least.value} %)`;
      }
    });
  }

  function moveTo(axis, place) {
    index[axis] = clamp(Math.round(place), 0, sides[axis] - 1);
    update();
  }

  function recentre(except) {
    for (const pane of panes) if (pane !== except) pane.anchor = [...index];
  }

  function paneOf(view) {
    const figure = root.querySelector(".panes").appendChild(document.createElement("figure"));
    figure.className = "pane";
    figure.innerHTML = `<figcaption><span></span><button type="button">Enlarge</button></figcaption>
      <canvas tabindex="0" role="img" aria-label="${view.name} slice"></canvas>
      <input type="range" max="${sides[view.cut] - 1}" aria-label="${view.name} position">`;
    const [title, button, canvas, slider] = figure.querySelectorAll("span, button, canvas, input");
    const pane = { ...view, figure, title, canvas, slider, pen: canvas.getContext("2d", { willReadFrequently: true }), anchor: [...index] };
    slider.hidden = button.hidden = sides[view.cut] === 1;
    slider.addEventListener("input", () => moveTo(view.cut, slider.value));
    button.addEventListener("click", () => {
      button.textContent = figure.classList.toggle("large") ? "Shrink" : "Enlarge";
      update();
    });
    let turned = 0;
    canvas.addEventListener("wheel", (event) => {
      if (event.ctrlKey || slider.hidden) return;
      event.preventDefault();
      // A notch of a wheel is one slice; a touchpad's many small steps add up to one.
      turned += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_PER_SLICE : event.deltaY;
      if (Math.abs(turned) < WHEEL_PER_SLICE) return;
      moveTo(view.cut, index[view.cut] - Math.sign(turned));
      turned = 0;
    }, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      const slices = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 10, PageDown: -10 }[event.key];
      if (!slices) return;
      event.preventDefault();
      moveTo(view.cut, index[view.cut] + slices);
    });
    const pick = (event) => {
      if (event.buttons !== 1 || !pane.columns) return;
      const box = canvas.getBoundingClientRect();
      const right = ((event.clientX - box.left) / box.width) * pane.size - 0.5;
      const down = ((event.clientY - box.top) / box.height) * pane.size - 0.5;
      moveTo(view.across, (pane.columns[0] + right * pane.pixel - first[view.across]) / step[view.across]);
      moveTo(view.down, (pane.rows[0] + view.sign * down * pane.pixel - first[view.down]) / step[view.down]);
      recentre(pane);
    };
    canvas.addEventListener("pointerdown", pick);
    canvas.addEventListener("pointermove", pick);
    return pane;
  }

  const layers = [...scene.images, ...scene.contours, ...(scene.dose ? [scene.dose] : [])];
  await Promise.all(layers.flatMap((layer) => layer.blocks).map(decode));
  const panes = VIEWS.filter((view) => sides[view.across] > 1 && sides[view.down] > 1).map(paneOf);
  controls.window.hidden = !scene.images.some((image) => image.isCt);
  if (scene.dose) {
    root.querySelector(".scale").style.background = `linear-gradient(to right, ${scene.dose.colours.map((own) => `rgb(${own})`)})`;
  }
  controls.zoom.addEventListener("input", () => recentre());
  root.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => {
    index = [...scene.opening];
    for (const own of switches) own.checked = true;
    recentre();
    update();
  });
  update();
  root.classList.add("ready");
})(document.currentScript.parentElement);
