/** A Web Worker that loads one copy of onnxruntime-web, and compiles and runs models for the kernel. */

/** @typedef {{ type: string, dims: number[], strings?: string[] }} Description of a tensor */
/** @typedef {[Record<string, any>, Uint8Array[]]} Message a header and its blobs */

const scope = /** @type {any} */ (globalThis);
const ALIGNMENT = 8;
const KEPT = { from: 2 ** 13, below: 2 ** 22, most: 16 }; // as in runner.py
/** @type {Record<string, any>} */
const ARRAYS = {
  float16: scope.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int4: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/** @type {any} */
let library;
let provider = "wasm";
/** @type {Map<number, any>} */
const sessions = new Map();
/** @type {Uint8Array[]} the latest blobs in both directions, which the kernel need not send again */
let recent = [];
/** @type {string[]} what the runtime has logged during this request */
let log = [];
/** @type {(message: Message) => void} ends the request under way */
let giveUp = () => {};

for (const level of ["debug", "log", "info", "warn", "error"]) {
  scope.console[level] = (/** @type {unknown[]} */ ...parts) => log.push(parts.join(" "));
}
scope.onunhandledrejection = (/** @type {any} */ event) => giveUp(failure(event.reason));

/** @param {string} path */
const address = (path) => new URL(path, location.href).href;

/** @param {number} size */
const aligned = (size) => Math.ceil(size / ALIGNMENT) * ALIGNMENT;

/** @param {ArrayBuffer} buffer @returns {Message} */
function unpacked(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, ALIGNMENT, length)));
  let at = ALIGNMENT + aligned(length);
  const blobs = header.sizes.map((/** @type {number} */ size) => {
    const blob = new Uint8Array(buffer, at, size);
    at += aligned(size);
    return blob;
  });
  return [header, blobs];
}

/** @param {Message} message */
function packed([header, blobs]) {
  const text = new TextEncoder().encode(JSON.stringify({ ...header, sizes: blobs.map((b) => b.length) }));
  const parts = [text, ...blobs];
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + aligned(part.length), ALIGNMENT));
  new DataView(whole.buffer).setUint32(0, text.length, true);
  let at = ALIGNMENT;
  for (const part of parts) {
    whole.set(part, at);
    at += aligned(part.length);
  }
  return whole;
}

/** @param {any} error @returns {Message} */
function failure(error) {
  const logged = log.filter((line) => /\[E:|Aborted|error/i.test(line)).pop() ?? "";
  // biome-ignore lint/suspicious/noControlCharactersInRegex: the runtime colours its log
  const plain = logged.replace(/\x1b\[[\d;]*m/g, "").replace(/^.*?\[E:.*?\] /, "");
  return [{ error: String(error?.message || error), logged: plain, lacks: error?.lacks }, []];
}

/** A shader that does not compile throws nothing, and a lost device answers nothing.
 * A reproducer's page says it in the same words, by which the fault is known again. */
function watchDevices() {
  const prototype = scope.GPUAdapter.prototype;
  const request = prototype.requestDevice;
  prototype.requestDevice = async function (/** @type {unknown} */ options) {
    const device = await request.call(this, options);
    device.addEventListener("uncapturederror", (/** @type {any} */ event) =>
      giveUp(failure(`WebGPU refuses it, which a page sees only in its console: ${event.error.message}`)),
    );
    device.lost.then((/** @type {any} */ lost) => {
      if (lost.reason !== "destroyed") giveUp([{ lost: lost.message || "no reason was given" }, []]);
    });
    return device;
  };
}

async function describedAdapter() {
  const adapter = await scope.navigator.gpu?.requestAdapter();
  if (!adapter) throw Object.assign(new Error("no adapter"), { lacks: "adapter" });
  const { vendor, architecture, description } = adapter.info ?? {};
  const name = description || [vendor, architecture].filter(Boolean).join(" ") || "without a name";
  return { adapter: name, has_float16: adapter.features.has("shader-f16") };
}

function browserName() {
  /** @type {{ brand: string, version: string }[]} */
  const brands = (scope.navigator.userAgentData?.brands ?? []).filter(
    (/** @type {any} */ each) => !/^Not.*Brand$/i.test(each.brand),
  );
  const own = brands.find((each) => each.brand !== "Chromium") ?? brands[0];
  if (own) return `${own.brand} ${own.version}`;
  const [, name, version] = navigator.userAgent.match(/(Firefox|Chrome|Version)\/(\d+)/) ?? [];
  return name ? `${name === "Version" ? "Safari" : name} ${version}` : "an unknown browser";
}

/** @param {Description} description @param {Uint8Array} blob */
function tensor({ type, dims, strings }, blob) {
  const Kind = ARRAYS[type] ?? Uint8Array;
  const numbers = new Kind(blob.buffer, blob.byteOffset, blob.length / Kind.BYTES_PER_ELEMENT);
  return new library.Tensor(type, strings ?? numbers, dims);
}

/** @type {Record<string, (request: Record<string, any>, blobs: Uint8Array[]) => Promise<Message>>} */
const COMMANDS = {
  async begin({ bundle, gpu }, [example]) {
    const adapter = gpu ? await describedAdapter() : { adapter: null, has_float16: null };
    if (gpu) watchDevices();
    provider = gpu ? "webgpu" : "wasm";
    if (bundle.endsWith(".mjs")) library = await import(address(bundle));
    else scope.importScripts(bundle);
    library ??= scope.ort;
    if (!library?.InferenceSession) throw new Error("it is no bundle of onnxruntime-web");
    library.env.wasm.wasmPaths = new URL(".", address(bundle)).href;
    library.env.wasm.numThreads = 1; // as in any page that is not cross-origin isolated
    await COMMANDS.compile({ key: -1, data: [], level: "disabled" }, [example]);
    const version = library.env.versions?.web ?? "of an unknown version";
    return [{ about: { version, browser: browserName(), ...adapter } }, []];
  },

  async compile({ key, address: path, data, level }, [model]) {
    const session = await library.InferenceSession.create(path ? address(path) : model, {
      executionProviders: [provider],
      graphOptimizationLevel: level,
      externalData: data.map((/** @type {any} */ file) => ({ ...file, data: address(file.data) })),
      logSeverityLevel: provider === "webgpu" ? 0 : 3, // only the verbose log says where a node runs
    });
    sessions.set(key, session);
    return [{ placements: log.filter((line) => line.includes("VerifyEachNodeIsAssignedToAnEp")) }, []];
  },

  /** How many models load before the first that does not. */
  async count(_, models) {
    let loaded = 0;
    for (const model of models) {
      const made = library.InferenceSession.create(model, { executionProviders: [provider] });
      const session = await made.catch(() => null);
      if (!session) break;
      await session.release();
      loaded += 1;
    }
    return [{ loaded }, []];
  },

  async run({ key, feeds }, blobs) {
    const session = sessions.get(key);
    const named = feeds.map((/** @type {[string, Description]} */ [name, each], /** @type {number} */ at) => [
      name,
      tensor(each, blobs[at]),
    ]);
    const made = await session.run(Object.fromEntries(named), { logSeverityLevel: 3 });
    /** @type {any[]} */
    const outputs = session.outputNames.map((/** @type {string} */ name) => made[name]);
    const results = outputs.map(({ type, dims, data }) => ({
      type,
      dims,
      strings: type === "string" ? data : undefined,
    }));
    const bytes = outputs.map(({ type, data }) =>
      type === "string" ? new Uint8Array() : new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
    );
    return [{ results }, bytes];
  },
};

/** @param {Message} message @returns {Promise<Message>} */
async function answer([request, blobs]) {
  for (const key of request.dropped ?? []) {
    await sessions.get(key)?.release();
    sessions.delete(key);
  }
  log = [];
  return COMMANDS[request.do](
    request,
    blobs.map((blob, at) => recent[request.recent[at] ?? recent.length] ?? blob),
  );
}

const line = new WebSocket(address(`line/${scope.name}`).replace(/^http/, "ws"));
line.binaryType = "arraybuffer";
line.onopen = () => line.send(packed([{}, []]));
line.onclose = () => scope.close();
line.onmessage = async (event) => {
  const message = unpacked(event.data);
  /** @type {Message} */
  const reply = await new Promise((resolve) => {
    giveUp = resolve;
    answer(message).then(resolve, (error) => resolve(failure(error)));
  });
  giveUp = () => line.close(); // The kernel then starts another, and no innocent request is blamed.
  line.send(packed(reply));
  const kept = [...message[1], ...reply[1]].filter(
    ({ length }) => length >= KEPT.from && length < KEPT.below,
  );
  recent = [...recent, ...kept.slice(-KEPT.most).map((blob) => blob.slice())].slice(-KEPT.most);
};
