// Helpers that the report and the archive index share.

const queryOne = (selector, root = document) => root.querySelector(selector);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const readJsonScript = (id) => JSON.parse(queryOne(`#${id}`).textContent);
const STYLE = readJsonScript("style");
const MAX_BYTE_LEVEL = 254;

/** Create an element. String children become text nodes, and are never parsed as HTML. */
function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Decode values in [0, 1], or NaN, from one byte each in base 64. */
function decodeFractions(text) {
  const bytes = atob(text);
  const values = new Float32Array(bytes.length);
  for (let index = 0; index < bytes.length; index++) {
    const step = bytes.charCodeAt(index);
    values[index] = step > MAX_BYTE_LEVEL ? NaN : step / MAX_BYTE_LEVEL;
  }
  return values;
}

const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.001 ? "< 0.1%" : `${(100 * fraction).toFixed(1)}%`;

/** Return the colormap's RGB value for a fraction in [0, 1]. */
function getColormapColor(fraction) {
  const levels = STYLE.colormap.length;
  return STYLE.colormap[Math.max(0, Math.min(levels - 1, Math.floor(fraction * levels)))];
}

/** Return a canvas whose pixels are `color(row, column)`. */
function paintCanvas(width, height, color) {
  const canvas = createElement("canvas", { width, height });
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let row = 0, index = 0; row < height; row++) {
    for (let column = 0; column < width; column++, index += 4) {
      [image.data[index], image.data[index + 1], image.data[index + 2]] = color(row, column);
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Upsample a square field with Catmull-Rom splines. */
function upsampleField(field, size) {
  const grid = Math.round(Math.sqrt(field.length));
  const taps = Array.from({ length: size }, (_, pixel) => {
    const position = ((pixel + 0.5) * grid) / size - 0.5;
    const first = Math.floor(position);
    const t = position - first;
    const weights = [
      t * (t * (2 - t) - 1),
      t * t * (3 * t - 5) + 2,
      t * (t * (4 - 3 * t) + 1),
      t * t * (t - 1),
    ];
    return weights.map((weight, k) => [Math.max(0, Math.min(grid - 1, first + k - 1)), weight / 2]);
  });
  const resampleAndTranspose = (values, rows) => {
    const result = new Float32Array(size * rows);
    taps.forEach((tap, pixel) => {
      for (const [source, weight] of tap) {
        for (let row = 0; row < rows; row++)
          result[pixel * rows + row] += weight * values[row * grid + source];
      }
    });
    return result;
  };
  return resampleAndTranspose(resampleAndTranspose(field, grid), size);
}

/** Draw a topography in a head outline. The returned context has the head's radius as its unit. */
function drawHead(canvas, field, width) {
  const size = (canvas.width = canvas.height = Math.round(width * Math.max(devicePixelRatio, 1.5)));
  const context = canvas.getContext("2d");
  const radius = size / 2.3;
  const pixels = Math.min(Math.ceil(2 * radius), 640);
  const values = upsampleField(field, pixels);
  context.setTransform(radius, 0, 0, radius, size / 2, size / 2);
  context.save();
  context.arc(0, 0, 1, 0, 2 * Math.PI);
  context.clip();
  context.drawImage(
    paintCanvas(pixels, pixels, (row, column) => getColormapColor(values[row * pixels + column])),
    -1,
    -1,
    2,
    2,
  );
  context.restore();
  context.beginPath();
  for (const line of STYLE.outline)
    line.forEach(([x, y], index) => context[index ? "lineTo" : "moveTo"](x, -y));
  Object.assign(context, {
    strokeStyle: "#47566b",
    lineWidth: Math.max(0.01, 2 / width),
    lineJoin: "round",
  });
  context.stroke();
  return context;
}
