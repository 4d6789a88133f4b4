// COCO run-length masks, and pictures made of them.

/** The lengths of the runs, down each column in turn, beginning with background. */
function decodeCounts(text) {
  const counts = [];
  let number = 0;
  let unit = 1;
  for (const character of text) {
    const bits = character.charCodeAt(0) - 48;
    number += (bits & 31) * unit;
    unit *= 32;
    if (bits & 32) continue;
    if (bits & 16) number -= unit;
    counts.push(number + (counts.length > 2 ? counts.at(-2) : 0));
    [number, unit] = [0, 1];
  }
  return counts;
}

/** Calls `visit(x, top, bottom)` for each stretch of a column that is set. */
export function forEachRun(rle, visit) {
  const height = rle.size[0];
  let position = 0;
  decodeCounts(rle.counts).forEach((count, index) => {
    const stop = position + count;
    while (index % 2 && position < stop) {
      const [x, top] = [Math.floor(position / height), position % height];
      const length = Math.min(stop - position, height - top);
      visit(x, top, top + length);
      position += length;
    }
    position = stop;
  });
}

export function newCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

/** For each pixel of a smaller picture, 1 + the index of its segment, or 0. Where they overlap, the smaller shows. */
export function indexMap(segments, width, height) {
  const indices = new Uint16Array(width * height);
  for (const segment of [...segments].sort((a, b) => b.area - a.area)) {
    const [rowScale, columnScale] = [height / segment.rle.size[0], width / segment.rle.size[1]];
    const value = segments.indexOf(segment) + 1;
    forEachRun(segment.rle, (x, top, bottom) => {
      const column = Math.floor(x * columnScale);
      for (let row = Math.floor(top * rowScale); row < Math.min(height, bottom * rowScale); row++) {
        indices[row * width + column] = value;
      }
    });
  }
  return indices;
}

/** The segments' tint and outlines. With any `lit` ones, all else is dimmed. */
export function overlay(segments, indices, width, lit) {
  const layer = new ImageData(width, indices.length / width);
  const pixels = new Uint32Array(layer.data.buffer);
  const pack = (color, alpha) => new Uint32Array(Uint8Array.of(...color, alpha).buffer)[0];
  const outside = lit.size ? pack([10, 12, 20], 150) : 0;
  const fills = [outside];
  const edges = [outside];
  for (const segment of segments) {
    const isDimmed = lit.size && !lit.has(segment);
    fills.push(isDimmed ? outside : pack(segment.color, lit.size ? 60 : 115));
    edges.push(isDimmed ? outside : pack(segment.color.map((channel) => (channel + 255) / 2), 255));
  }
  const reach = Math.max(1, Math.round(width / 700));
  const steps = [reach, -reach, reach * width, -reach * width];
  indices.forEach((index, at) => {
    const isEdge = index && steps.some((step) => (indices[at + step] ?? index) !== index);
    pixels[at] = (isEdge ? edges : fills)[index];
  });
  const canvas = newCanvas(layer.width, layer.height);
  canvas.getContext("2d").putImageData(layer, 0, 0);
  return canvas;
}

/** White on black, at the photo's size. */
export function maskPicture(segments) {
  const [height, width] = segments[0].rle.size;
  const canvas = newCanvas(width, height);
  const context = canvas.getContext("2d");
  context.fillRect(0, 0, width, height);
  context.fillStyle = "white";
  for (const { rle } of segments) forEachRun(rle, (x, top, bottom) => context.fillRect(x, top, 1, bottom - top));
  return canvas;
}

/** The photo inside the segments, cropped to their box. */
export function cutOut(photo, segments) {
  let [left, top, right, bottom] = [Infinity, Infinity, 0, 0];
  for (const { rle } of segments) {
    forEachRun(rle, (x, start, stop) => {
      [left, right] = [Math.min(left, x), Math.max(right, x + 1)];
      [top, bottom] = [Math.min(top, start), Math.max(bottom, stop)];
    });
  }
  const canvas = newCanvas(right - left, bottom - top);
  const context = canvas.getContext("2d");
  context.translate(-left, -top);
  for (const { rle } of segments) forEachRun(rle, (x, start, stop) => context.fillRect(x, start, 1, stop - start));
  context.globalCompositeOperation = "source-in";
  context.drawImage(photo, 0, 0);
  return canvas;
}
