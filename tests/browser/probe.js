// Runs before the page's own code, and notes what each frame draws, since a canvas has no elements to look at.

Object.assign(globalThis, { drawn: { texts: [], shapes: 0 } });
const pen = CanvasRenderingContext2D.prototype;

/**
 * @param {"setTransform" | "fillText" | "fillRect" | "fill"} name
 * @param {(drawn: {texts: unknown[], shapes: number}, ...rest: unknown[]) => void} note
 */
function watch(name, note) {
  const own = pen[name];
  Reflect.set(pen, name, function (/** @type {unknown[]} */ ...rest) {
    note(Reflect.get(globalThis, "drawn"), ...rest);
    // @ts-expect-error: `this` is the context that the page called.
    return Reflect.apply(own, this, rest);
  });
}

watch("setTransform", (drawn) => Object.assign(drawn, { texts: [], shapes: 0 }));
watch("fillText", (drawn, text, x, y) => drawn.texts.push([text, x, y]));
watch("fillRect", (drawn) => drawn.shapes++);
watch("fill", (drawn) => drawn.shapes++);
