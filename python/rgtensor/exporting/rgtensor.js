// Runs a program that rgtensor has saved for the web. rgtensor.d.ts describes what it exports.

const VERSION = 1;
// The alignment of a uniform binding that every adapter accepts.
const PARAMS_ALIGNMENT = 256;
// The host may get only this many steps ahead of the GPU.
const MAX_QUEUED_STEPS = 4096;
const PARALLEL_DOWNLOADS = 4;

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: Float32Array,
  bfloat16: Float32Array,
  float32: Float32Array,
  float64: Float64Array,
  complex64: Float32Array,
  complex128: Float64Array,
};

const product = (sizes) => sizes.reduce((count, size) => count * size, 1);
const roundUp = (count, multiple) => Math.ceil(count / multiple) * multiple;
const partsOf = (dtype) => (dtype.startsWith("complex") ? 2 : 1);
const elementBytes = (dtype) => ARRAYS[dtype].BYTES_PER_ELEMENT * partsOf(dtype);

// Loading

export async function load(folder = new URL(".", import.meta.url), { onProgress = () => {}, device } = {}) {
  const base = new URL(folder, globalThis.document?.baseURI ?? globalThis.location?.href);
  if (!base.pathname.endsWith("/") && !base.pathname.endsWith(".html")) base.pathname += "/";
  const gpu = device ?? (await openDevice());
  let program;
  try {
    const manifest = await readManifest(new URL("program.json", base));
    const total = manifest.weights.reduce((sum, [, bytes]) => sum + bytes, manifest.plan.bytes);
    let loaded = 0;
    const advance = (bytes) => onProgress({ loaded: (loaded += bytes), total });
    advance(0);
    const plan = JSON.parse(new TextDecoder().decode(await download(base, manifest.plan, advance)));
    const machine = new Machine(gpu, plan);
    program = new Program(machine, plan, device === undefined);
    const waiting = [...plan.weights];
    // Once one download fails, no other begins or writes.
    let hasEnded = false;
    const fetchWeights = async () => {
      for (let part; !hasEnded && (part = waiting.shift()); ) {
        const data = await download(base, part, advance);
        if (!hasEnded) machine.fill(part.pieces, data);
      }
    };
    const fetching = () => Promise.all(Array.from({ length: PARALLEL_DOWNLOADS }, fetchWeights));
    await machine.guarded(fetching).finally(() => (hasEnded = true));
    return program;
  } catch (error) {
    await program?.dispose();
    if (device === undefined) gpu.destroy();
    throw error;
  }
}

async function openDevice() {
  if (!globalThis.navigator?.gpu) {
    const cause = globalThis.isSecureContext === false ? " on this page: serve it over https, or from localhost" : "";
    throw new Error(`This browser has no WebGPU${cause}.`);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("This browser has no WebGPU adapter: its GPU is not supported, or is turned off.");
  return adapter.requestDevice();
}

async function request(url, options) {
  const response = await fetch(url, options).catch((cause) => {
    throw new Error(`cannot fetch ${url}: ${cause.message}`, { cause });
  });
  if (!response.ok) throw new Error(`cannot fetch ${url}: the server answered ${response.status}`);
  return response;
}

async function readManifest(url) {
  const manifest = await (await request(url, { cache: "no-cache" })).json().catch(() => null);
  if (manifest?.format === "rgtensor.web" && manifest.version !== VERSION) {
    throw new Error(`${url} has version ${manifest.version}, and needs the rgtensor.js that was saved with it`);
  }
  const { file, bytes } = manifest?.plan ?? {};
  const isWhole = /^plan-\w+\.json$/.test(file) && Number.isSafeInteger(bytes) && bytes >= 0;
  if (!isWhole || manifest.format !== "rgtensor.web" || !Array.isArray(manifest.weights)) {
    throw new Error(`${url} is damaged, or is not a program`);
  }
  return manifest;
}

async function download(base, { file, bytes, sha256 }, advance) {
  const url = new URL(file, base);
  const [reader, data] = [(await request(url)).body.getReader(), new Uint8Array(bytes)];
  let filled = 0;
  for (let chunk; !(chunk = await reader.read()).done; filled += chunk.value.length) {
    if (filled + chunk.value.length > bytes) throw new Error(`${url} is damaged: it has more than ${bytes} bytes`);
    data.set(chunk.value, filled);
    advance(chunk.value.length);
  }
  if (filled < bytes) throw new Error(`${url} is truncated: it has ${filled} of its ${bytes} bytes`);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== sha256) {
    throw new Error(`${url} is damaged: it does not match its checksum`);
  }
  return data;
}

// Inputs and outputs

/** A size is a number, or a sum of products of variables and quotients. */
function valueOf(size, values) {
  if (typeof size === "number") return size;
  const factor = (own) => (typeof own === "number" ? values[own] : Math.floor(valueOf(own[0], values) / own[1]));
  return size.reduce((sum, [coefficient, factors]) => sum + coefficient * product(factors.map(factor)), 0);
}

function elementsOf({ name, dtype }, data) {
  const Kind = ARRAYS[dtype];
  if (data instanceof Kind || (Kind === Uint8Array && data instanceof Uint8ClampedArray)) {
    return dtype === "bool" ? Kind.from(data, (flag) => flag !== 0) : new Kind(data);
  }
  if (!Array.isArray(data)) throw new TypeError(`the input ${name} has the dtype ${dtype}, and needs a ${Kind.name}`);
  const [isFloat, isWide] = [Kind.name.startsWith("Float"), Kind.name.startsWith("Big")];
  const elements = new Kind(data.length);
  for (const [at, value] of data.entries()) {
    const isNumber = ["number", "bigint", "boolean"].includes(typeof value);
    const isWhole = isNumber && Number.isInteger(Number(value));
    if (isFloat ? isNumber : isWhole) elements[at] = isWide ? BigInt(value) : Number(value);
    if (isFloat ? !isNumber : !isWhole || elements[at] != value || (dtype === "bool" && value > 1)) {
      throw new TypeError(`the input ${name} has the dtype ${dtype}, which cannot hold ${String(value)}`);
    }
  }
  return elements;
}

/** Its sizes, and a copy of its bytes unless it is a size. */
function checked(port, input) {
  if (port.dtype === null) {
    const size = input?.shape?.length === 0 && input.data?.length === 1 ? input.data[0] : input;
    if (!["number", "bigint"].includes(typeof size) || !Number.isSafeInteger(Number(size))) {
      throw new TypeError(`the input ${port.name} is a size, and must be one integer`);
    }
    return { sizes: [Number(size)] };
  }
  if (!Array.isArray(input?.shape) || !input.shape.every(Number.isSafeInteger)) {
    throw new TypeError(`the input ${port.name} must be { data, shape }, with a list of integers for its shape`);
  }
  const [elements, count] = [elementsOf(port, input.data), product(input.shape) * partsOf(port.dtype)];
  if (elements.length !== count) {
    throw new RangeError(`the input ${port.name} has ${elements.length} numbers, and its shape needs ${count}`);
  }
  return { sizes: [...input.shape], bytes: new Uint8Array(elements.buffer) };
}

/** The variables' values, from the inputs' sizes. */
function solved({ variables, inputs, conditions }, given) {
  const mismatch = (input, known = "") => {
    const { name, dtype, shown } = inputs[input];
    const [wanted, found] = [shown, given[input].sizes].map((sizes) => (dtype ? `[${sizes.join(", ")}]` : sizes[0]));
    return new RangeError(`the input ${name} must ${dtype ? "have the shape" : "be"} ${wanted}${known}, not ${found}`);
  };
  inputs.forEach((port, input) => {
    if (port.sizes.length !== given[input].sizes.length) throw mismatch(input);
  });
  const values = variables.map(({ name, min, max, input, axis, scale, offset }) => {
    const value = Math.trunc((given[input].sizes[axis] - offset) / scale);
    if (min <= value && value <= max) return value;
    if (inputs[input].dtype) throw mismatch(input, ` with ${name} from ${min} to ${max}`);
    const [least, most] = [min, max].map((end) => scale * end + offset).sort((a, b) => a - b);
    const [size] = given[input].sizes;
    throw new RangeError(`the input ${inputs[input].name} must be from ${least} to ${most}, not ${size}`);
  });
  const stated = variables.map(({ name }, at) => `${name} = ${values[at]}`).join(" and ");
  inputs.forEach((port, input) => {
    if (port.sizes.some((size, axis) => valueOf(size, values) !== given[input].sizes[axis])) {
      throw mismatch(input, port.sizes.some(Array.isArray) ? ` with ${stated}` : "");
    }
  });
  for (const [slack, text] of conditions) {
    if (valueOf(slack, values) < 0) throw new RangeError(`the program needs ${text} >= 0, and this call has ${stated}`);
  }
  return values;
}

/** The bytes of an array in another shape, cut or padded at the end of each axis. */
function resized(bytes, from, to, size) {
  const last = from.findLastIndex((length, axis) => length !== to[axis]);
  if (last < 0) return bytes;
  const [result, run] = [new Uint8Array(product(to) * size), product(from.slice(last + 1)) * size];
  const copy = (axis, source, target) => {
    const count = Math.min(from[axis], to[axis]);
    [source, target] = [source * from[axis], target * to[axis]];
    if (axis === last) return result.set(bytes.subarray(source * run, (source + count) * run), target * run);
    for (let at = 0; at < count; at++) copy(axis + 1, source + at, target + at);
  };
  copy(0, 0, 0);
  return result;
}

class Program {
  #machine;
  #plan;
  #ownsDevice;
  #lastCall = Promise.resolve();
  #isDisposed = false;

  constructor(machine, plan, ownsDevice) {
    [this.#machine, this.#plan, this.#ownsDevice] = [machine, plan, ownsDevice];
    const described = ({ name, dtype, sizes, shown }) => {
      return { name, dtype, shape: sizes.map((size, axis) => (Array.isArray(size) ? shown[axis] : size)) };
    };
    [this.inputs, this.outputs] = [plan.inputs.map(described), plan.outputs.map(described)];
  }

  async run(...inputs) {
    const ports = this.#plan.inputs;
    if (this.#isDisposed) throw new Error("the program has been disposed of");
    if (inputs.length !== ports.length) {
      const names = ports.map((port) => port.name).join(", ");
      throw new TypeError(`the program takes ${ports.length} inputs (${names}), not ${inputs.length}`);
    }
    const given = ports.map((port, at) => checked(port, inputs[at]));
    const values = solved(this.#plan, given);
    const call = this.#lastCall.then(() => this.#machine.guarded(() => this.#call(given, values)));
    this.#lastCall = call.catch(() => {});
    return call;
  }

  async #call(given, values) {
    const [machine, plan] = [this.#machine, this.#plan];
    const variant = plan.variants.find(({ limits }) => values.every((value, at) => value <= limits[at]));
    await machine.prepare(variant, values);
    variant.inputs.forEach((room, at) => {
      const { dtype } = plan.inputs[at];
      if (room) machine.write(room.buffers, resized(given[at].bytes, given[at].sizes, room.shape, elementBytes(dtype)));
    });
    await machine.perform(variant.steps);
    const sized = ({ buffers, shape }, at) => {
      return { buffers, bytes: product(shape) * elementBytes(plan.outputs[at].dtype) };
    };
    const check = variant.check ? [{ buffers: variant.check.buffers, bytes: 4 }] : [];
    const read = await machine.read([...variant.outputs.map(sized), ...check]);
    const failure = variant.check ? new Int32Array(read.pop().buffer)[0] : 0;
    if (failure) throw new RangeError(plan.failures[failure - 1]);
    return plan.outputs.map(({ dtype, sizes }, at) => {
      const shape = sizes.map((size) => valueOf(size, values));
      const bytes = resized(read[at], variant.outputs[at].shape, shape, elementBytes(dtype));
      return { data: new ARRAYS[dtype](bytes.buffer), shape, dtype };
    });
  }

  async dispose() {
    this.#isDisposed = true;
    await this.#lastCall;
    this.#machine.destroy(this.#ownsDevice);
  }
}

// The GPU

function* dispatchesIn(steps) {
  for (const step of steps) {
    if (step.kind === "dispatch") yield step;
    if (step.kind === "loop") yield* dispatchesIn(step.steps);
  }
}

/** Holds a plan's buffers and pipelines, each made when it is first needed, and performs its steps. */
class Machine {
  #device;
  #plan;
  #buffers = new Map();
  #pipelines = new Map();
  /** By variant: its buffer of parameters, their words, and the places of the words that are variables. */
  #params = new Map();
  #encoder;
  #pass;
  #work = 0;
  #queuedSteps = 0;
  #fault;

  constructor(device, plan) {
    [this.#device, this.#plan] = [device, plan];
    device.lost.then(({ message }) => (this.#fault ??= new Error(`the GPU was lost: ${message}`)));
  }

  /** WebGPU reports errors late, when state may have changed. So after one, nothing more runs. */
  async guarded(work) {
    if (this.#fault) throw this.#fault;
    const filters = ["validation", "internal", "out-of-memory"];
    filters.forEach((filter) => this.#device.pushErrorScope(filter));
    const [outcome] = await Promise.allSettled([work()]);
    const error = (await Promise.all(filters.map(() => this.#device.popErrorScope()))).find(Boolean);
    const reason = error instanceof GPUOutOfMemoryError ? "is out of memory" : "refused the program";
    if (error) this.#fault ??= new Error(`the GPU ${reason}: ${error.message}`);
    if (this.#fault || outcome.status === "rejected") throw this.#fault ?? outcome.reason;
    return outcome.value;
  }

  #buffer(number) {
    if (!this.#buffers.has(number)) {
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      this.#buffers.set(number, this.#device.createBuffer({ size: this.#plan.buffers[number], usage }));
    }
    return this.#buffers.get(number);
  }

  #pipeline(number) {
    if (!this.#pipelines.has(number)) {
      const [{ code, writes }, device] = [this.#plan.shaders[number], this.#device];
      const types = ["uniform", ...writes.map((isWritten) => (isWritten ? "storage" : "read-only-storage"))];
      const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
      const layout = device.createBindGroupLayout({ entries });
      const made = device.createComputePipelineAsync({
        layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
        compute: { module: device.createShaderModule({ code }), entryPoint: "main" },
      });
      this.#pipelines.set(number, made.then((pipeline) => ({ pipeline, layout })));
    }
    return this.#pipelines.get(number);
  }

  async #compile(variant) {
    const dispatches = [...dispatchesIn(variant.steps)];
    const compiled = await Promise.all(dispatches.map((step) => this.#pipeline(step.shader)));
    const sizes = dispatches.map((step) => roundUp(4 * step.words.length, PARAMS_ALIGNMENT));
    const words = new Uint32Array(sizes.reduce((sum, size) => sum + size, PARAMS_ALIGNMENT) / 4);
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const [buffer, varying] = [this.#device.createBuffer({ size: words.byteLength, usage }), []];
    let offset = 0;
    dispatches.forEach((step, at) => {
      for (const [place, word] of step.words.entries()) {
        if (Array.isArray(word)) varying.push([offset / 4 + place, ...word]);
        else words[offset / 4 + place] = word;
      }
      const storage = step.buffers.map((own) => ({ buffer: this.#buffer(own) }));
      const resources = [{ buffer, offset, size: sizes[at] }, ...storage];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      step.pipeline = compiled[at].pipeline;
      step.bindGroup = this.#device.createBindGroup({ layout: compiled[at].layout, entries });
      offset += sizes[at];
    });
    this.#params.set(variant, { buffer, words, varying });
  }

  /** Makes a variant ready to be performed with these values of its variables. */
  async prepare(variant, values) {
    const isNew = !this.#params.has(variant);
    if (isNew) await this.#compile(variant);
    const { buffer, words, varying } = this.#params.get(variant);
    for (const [place, variable, shift] of varying) words[place] = Math.floor(values[variable] / 2 ** shift);
    if (isNew || varying.length) this.#device.queue.writeBuffer(buffer, 0, words);
  }

  /** Writes consecutive pieces of the data, each to its buffer and offset. */
  fill(pieces, data) {
    let start = 0;
    for (const [buffer, offset, bytes] of pieces) {
      this.#device.queue.writeBuffer(this.#buffer(buffer), offset, data, start, bytes);
      start += bytes;
    }
  }

  /** Each of an array's buffers, with the byte at which its part starts, and that part's length in whole words. */
  #pages(buffers, bytes) {
    const { page } = this.#plan;
    return buffers.map((own, at) => [own, at * page, roundUp(Math.max(0, Math.min(page, bytes - at * page)), 4)]);
  }

  write(buffers, bytes) {
    const words = bytes.length % 4 ? resized(bytes, [bytes.length], [roundUp(bytes.length, 4)], 1) : bytes;
    this.fill(this.#pages(buffers, bytes.length).map(([buffer, , length]) => [buffer, 0, length]), words);
  }

  async read(arrays) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staged = arrays.map(({ buffers, bytes }) =>
      this.#pages(buffers, bytes).map(([buffer, start, size]) => {
        const staging = this.#device.createBuffer({ size, usage });
        this.#copy(this.#buffer(buffer), staging, size);
        return { staging, start };
      }),
    );
    this.#submit();
    await Promise.all(staged.flat().map(({ staging }) => staging.mapAsync(GPUMapMode.READ)));
    this.#queuedSteps = 0;
    return staged.map((pages, at) => {
      const result = new Uint8Array(arrays[at].bytes);
      for (const { staging, start } of pages) {
        result.set(new Uint8Array(staging.getMappedRange()).subarray(0, result.length - start), start);
        staging.destroy();
      }
      return result;
    });
  }

  async perform(steps) {
    for (const step of steps) {
      if (step.kind === "dispatch") this.#dispatch(step);
      else if (step.kind === "copy") this.#copy(this.#buffer(step.from), this.#buffer(step.to), step.bytes);
      else await this.#loop(step);
      if (++this.#queuedSteps > MAX_QUEUED_STEPS) {
        this.#submit();
        await this.#device.queue.onSubmittedWorkDone();
        this.#queuedSteps = 0;
      }
    }
  }

  /** `before` and `after` are flags on the GPU, which are tested around each trip. */
  async #loop({ trips, before, after, steps }) {
    const holds = async (flags) => (await this.read([flags]))[0].some(Boolean);
    for (let trip = 0; trip < trips && (!before || (await holds(before))); trip++) {
      await this.perform(steps);
      if (after && !(await holds(after))) break;
    }
  }

  /** A watchdog resets a GPU that spends too long on one submit. `work` is a share of what one may take. */
  #dispatch({ pipeline, bindGroup, groups, work }) {
    if (this.#work + work > 1) this.#submit();
    this.#work += work;
    this.#pass ??= (this.#encoder ??= this.#device.createCommandEncoder()).beginComputePass();
    this.#pass.setPipeline(pipeline);
    this.#pass.setBindGroup(0, bindGroup);
    this.#pass.dispatchWorkgroups(...groups);
  }

  #endPass() {
    this.#pass?.end();
    this.#pass = undefined;
  }

  #copy(from, to, bytes) {
    this.#endPass();
    (this.#encoder ??= this.#device.createCommandEncoder()).copyBufferToBuffer(from, 0, to, 0, bytes);
  }

  #submit() {
    this.#endPass();
    if (this.#encoder) this.#device.queue.submit([this.#encoder.finish()]);
    [this.#encoder, this.#work] = [undefined, 0];
  }

  destroy(withDevice) {
    this.#buffers.forEach((buffer) => buffer.destroy());
    this.#params.forEach(({ buffer }) => buffer.destroy());
    if (withDevice) this.#device.destroy();
  }
}
