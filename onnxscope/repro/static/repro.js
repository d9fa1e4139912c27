/** Run model.onnx on the inputs that case.json lists, and hold the outputs against the expected ones. */

/** @typedef {{ name: string, type: string, dims: number[], start: number, bytes: number, strings?: string[], tolerance: number }} Stored */

const scope = /** @type {any} */ (globalThis);
const DIST = new URL("node_modules/onnxruntime-web/dist/", location.href);
const MOST_ROWS = 10;
/** @type {Record<string, any>} */
const ARRAYS = {
  float16: scope.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
/** @type {Record<string, string>} */
const VERDICTS = {
  setup: "The page could not start, so nothing was tested.",
  compile: "The model does not load.",
  run: "The model loads, and running it fails.",
  differs: "The outputs differ from those of ONNX Runtime on the CPU.",
  agrees: "No fault here: the outputs agree with those of ONNX Runtime on the CPU.",
  runs: "The model runs. There are no expected outputs to compare with.",
};
let stage = "setup";
let logged = ""; // what C++ throws arrives as a bare number, and then only the log has the words

/** @param {string} name @param {...(string | Node)} content */
function element(name, ...content) {
  const made = document.createElement(name);
  made.append(...content);
  return made;
}

/** @param {string} heading @param {...Node} content */
function section(heading, ...content) {
  document.querySelector("main")?.append(element("h2", heading), ...content);
}

/** @param {string} seen @param {string} detail */
function conclude(seen, detail) {
  const verdict = document.getElementById("verdict");
  if (!verdict || verdict.dataset.seen) return;
  verdict.replaceChildren(element("strong", VERDICTS[seen]), element("pre", detail));
  verdict.dataset.seen = seen;
}

/** @param {any} error */
function fail(error) {
  const message = String(error?.message || error);
  conclude(
    stage,
    /^\d+$/.test(message) ? logged || `The runtime threw the bare number ${message}.` : message,
  );
}

function watchLog() {
  const print = console.error;
  console.error = (...parts) => {
    // biome-ignore lint/suspicious/noControlCharactersInRegex: the runtime colours its log
    const line = parts.join(" ").replace(/\x1b\[[\d;]*m/g, "");
    if (/\[E:|Aborted|error/i.test(line)) logged = line.replace(/^.*?\[E:.*?\] /, "");
    print(...parts);
  };
}

/** A shader that does not compile throws nothing, and a lost device answers nothing. */
async function watchGpu() {
  const adapter = await scope.navigator.gpu?.requestAdapter();
  if (!adapter) throw new Error("This browser offers no WebGPU adapter to this page.");
  const request = scope.GPUAdapter.prototype.requestDevice;
  scope.GPUAdapter.prototype.requestDevice = async function (/** @type {unknown} */ options) {
    const device = await request.call(this, options);
    device.addEventListener("uncapturederror", (/** @type {any} */ event) =>
      fail(`WebGPU refuses it, which a page sees only in its console: ${event.error.message}`),
    );
    device.lost.then((/** @type {any} */ lost) => {
      if (lost.reason !== "destroyed") fail(`The GPU device was lost: ${lost.message}`);
    });
    return device;
  };
  const { vendor, architecture, description } = adapter.info ?? {};
  return description || [vendor, architecture].filter(Boolean).join(" ");
}

/** @param {string} name */
async function fetched(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`${name} is missing from this folder.`);
  return response;
}

/** @param {string} bundle */
async function library(bundle) {
  const src = new URL(encodeURIComponent(bundle), DIST).href;
  try {
    if (bundle.endsWith(".mjs")) return await import(src);
    await new Promise((onload, onerror) => {
      document.head.append(Object.assign(element("script"), { src, onload, onerror }));
    });
    return scope.ort;
  } catch {
    throw new Error(`${bundle} is not in node_modules/onnxruntime-web/dist. Run npm install in this folder.`);
  }
}

/** @param {Stored} stored @param {ArrayBuffer} buffer */
function dataOf({ type, start, bytes, strings }, buffer) {
  return strings ?? new (ARRAYS[type] ?? Uint8Array)(buffer.slice(start, start + bytes));
}

/** A browser without Float16Array gives the bits. @param {string} type @param {any} data */
function readable(type, data) {
  if (type !== "float16" || !(data instanceof Uint16Array)) return data;
  return Float32Array.from(data, (bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
    if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
    return sign * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
  });
}

/** @param {any} got @param {any} expected @param {number} tolerance */
function distance(got, expected, tolerance) {
  if (got === expected || Object.is(got, expected)) return 0;
  const apart = typeof got === "number" ? Math.abs(got - expected) : Number.NaN;
  if (Number.isNaN(apart)) return Number.POSITIVE_INFINITY;
  return apart > tolerance ? apart : 0;
}

/** @param {number} at @param {number[]} dims */
function place(at, dims) {
  const strides = dims.map((_, axis) => dims.slice(axis + 1).reduce((a, b) => a * b, 1));
  return `[${dims.map((size, axis) => Math.floor(at / strides[axis]) % size).join(", ")}]`;
}

/** @param {any} value */
const shown = (value) =>
  String(typeof value === "number" && !Number.isInteger(value) ? +value.toPrecision(7) : value);

/** @param {string} cell @param {string[]} texts */
const row = (cell, texts) => element("tr", ...texts.map((text) => element(cell, text)));

/** Show one output, and say how it differs; an empty text if it does not.
 * @param {Stored} stored @param {any} expected @param {any} output */
function compare({ name, type, dims, tolerance }, expected, output) {
  if (output.type !== type || String(output.dims) !== String(dims)) {
    return `${name}: expected ${type}[${dims}], got ${output.type}[${output.dims}]`;
  }
  const got = readable(type, output.data);
  /** @type {[number, number][]} */
  let worst = [];
  let count = 0;
  for (let at = 0; at < expected.length; at++) {
    const apart = distance(got[at], expected[at], tolerance);
    count += apart ? 1 : 0;
    if (apart > (worst[MOST_ROWS - 1]?.[0] ?? 0)) {
      worst.push([apart, at]);
      worst = worst.sort((a, b) => b[0] - a[0]).slice(0, MOST_ROWS);
    }
  }
  if (!count) return "";
  const rows = worst.map(([, at]) => row("td", [place(at, dims), shown(expected[at]), shown(got[at])]));
  const table = element("table", row("th", ["At", "Expected", "Got"]), ...rows);
  const heading = element("h2", `The largest differences in ${name}, ${type}[${dims}]`);
  document.getElementById("differences")?.append(heading, table);
  const by = tolerance ? ` by more than ${+tolerance.toPrecision(2)}` : "";
  return `${name}: ${count} of ${expected.length} values differ${by}`;
}

/** @param {any} ort @param {any} given what case.json holds */
async function run(ort, given) {
  const buffer = await (await fetched("tensors.bin")).arrayBuffer();
  const model = new Uint8Array(await (await fetched("model.onnx")).arrayBuffer());
  const feeds = given.inputs.map((/** @type {Stored} */ each) => [
    each.name,
    new ort.Tensor(each.type, dataOf(each, buffer), each.dims),
  ]);
  ort.env.wasm.wasmPaths = DIST.href;
  ort.env.wasm.numThreads = 1;
  stage = "compile";
  const session = await ort.InferenceSession.create(model, given.options);
  stage = "run";
  const outputs = await session.run(Object.fromEntries(feeds));
  stage = "setup";
  const faults = given.expected
    .map((/** @type {Stored} */ each) =>
      compare(each, readable(each.type, dataOf(each, buffer)), outputs[each.name]),
    )
    .filter(Boolean);
  conclude(faults.length ? "differs" : given.expected.length ? "agrees" : "runs", faults.join("\n"));
}

async function main() {
  const given = await (await fetched("case.json")).json();
  const [provider] = given.options.executionProviders;
  section("The model", element("pre", given.model.join("\n")));
  const adapter = provider === "webgpu" ? `, adapter ${await watchGpu()}` : "";
  const ort = await library(given.bundle);
  const here = `onnxruntime-web ${ort.env.versions?.web} (${given.bundle}, ${provider}${adapter})`;
  section("This run", element("pre", `${here}\n${navigator.userAgent}`));
  section("Where it was first seen", element("pre", given.seen_with));
  watchLog();
  await run(ort, given);
}

addEventListener("unhandledrejection", (event) => fail(event.reason));
main().catch(fail);

export {};
