// libadm for browsers and Node. The model lives in a worker; index.d.ts describes each call.

const inNode = Boolean(globalThis.process?.versions?.node);
const sharesMemory = inNode || Boolean(globalThis.crossOriginIsolated);
const CODES = [null, "argument", "file", "device", "memory", "compute", "cancelled", "old_format"];
// Each thread needs a worker of its own, and more than these seldom repay their start.
const MOST_DEFAULT_THREADS = 8;
const MOST_THREADS = 64;

const builtIn = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

export class AdmError extends Error {
  name = "AdmError";

  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** A worker that takes one request at a time. */
class Line {
  #worker;
  #pending;
  isOpen = true;

  static async open() {
    const line = new Line();
    const crash = (error) => line.#receive({ crash: error.message ?? "its script did not load" });
    if (inNode) {
      const { Worker } = await builtIn("worker_threads");
      line.#worker = new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
      line.#worker.on("message", (message) => line.#receive(message)).on("error", crash);
    } else {
      line.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
      line.#worker.onmessage = ({ data }) => line.#receive(data);
      line.#worker.onerror = crash;
    }
    return line;
  }

  async ask(request, listen) {
    this.#worker.ref?.(); // Node stays alive for a busy model, and not for an idle one
    try {
      return await new Promise((resolve, reject) => {
        this.#pending = { resolve, reject, listen };
        this.#worker.postMessage(request);
      });
    } finally {
      this.#pending = undefined;
      this.#worker.unref?.();
    }
  }

  close(reason) {
    this.isOpen = false;
    this.#worker.terminate();
    this.#pending?.reject(reason);
  }

  #receive(message) {
    const { value, status, crash } = message;
    if (!this.isOpen) return;
    if (crash) this.close(new AdmError("compute", `the model's worker stopped: ${crash}`));
    else if (status) this.#pending?.reject(new AdmError(CODES[status], message.message));
    else if (value) this.#pending?.resolve(value);
    else this.#pending?.listen?.(message);
  }
}

/** Runs `work`, and calls `interrupt` if the signal fires meanwhile. */
async function interruptible(signal, interrupt, work) {
  signal?.throwIfAborted();
  signal?.addEventListener("abort", interrupt);
  try {
    return await work();
  } finally {
    signal?.removeEventListener("abort", interrupt);
    signal?.throwIfAborted();
  }
}

class Model {
  #loading;
  #line;
  #queue = Promise.resolve();
  #closed = new AbortController();

  static async load(loading, signal) {
    const model = new Model();
    model.#loading = loading;
    await model.#start(signal);
    if (sharesMemory) model.#loading = undefined; // the file is kept only to load it after a cancel
    return model;
  }

  sample(options) {
    return this.#call("sample", options);
  }

  restore(task, image, options) {
    return this.#call("sample", { ...options, task, image });
  }

  plan(options) {
    return this.#call("plan", options);
  }

  forward(x, timesteps, options) {
    return this.#call("forward", { ...options, x, timesteps });
  }

  close() {
    this.#closed.abort(new AdmError("cancelled", "the model is closed; load it again"));
    this.#line.close(this.#closed.signal.reason);
    this.#loading = undefined;
  }

  async #start(signal) {
    const line = (this.#line = await Line.open());
    const load = () => line.ask({ name: "load", argument: this.#loading });
    try {
      this.info = await interruptible(signal, () => line.close(), load);
    } catch (error) {
      line.close();
      throw error;
    }
  }

  #call(name, options) {
    const result = this.#queue.then(() => this.#run(name, options));
    this.#queue = result.catch(() => {});
    return result;
  }

  async #run(name, { signal: own, onProgress, onPreview, ...argument } = {}) {
    const failed = new AbortController(); // if a listener throws
    const signal = AbortSignal.any([this.#closed.signal, failed.signal, ...(own ? [own] : [])]);
    const listen = ({ progress, preview }) => {
      try {
        if (progress && !signal.aborted) onProgress?.(...progress);
        if (preview && !signal.aborted) onPreview(...preview);
      } catch (error) {
        failed.abort(error);
      }
    };
    signal.throwIfAborted();
    if (!this.#line.isOpen) {
      if (!this.#loading)
        throw new AdmError("compute", "the model's worker stopped; load it again");
      await this.#start(signal);
    }
    // A busy worker reads no messages. With no shared memory, the only way to stop it is to end it.
    const stop = sharesMemory ? new Int32Array(new SharedArrayBuffer(4)) : undefined;
    const interrupt = () => (stop ? Atomics.store(stop, 0, 1) : this.#line.close());
    const request = { name, argument, stop, wantsPreviews: Boolean(onPreview) };
    return interruptible(signal, interrupt, () => this.#line.ask(request, listen));
  }
}

async function fileOf(source, role) {
  const isBlob = source instanceof Blob;
  if (!isBlob && !(source instanceof ArrayBuffer) && !ArrayBuffer.isView(source)) {
    throw new AdmError(
      "argument",
      `${role} must be a GGUF file's bytes, or a Blob or File of them`,
    );
  }
  // Node cannot pass a Blob that lies on disk to a worker.
  const file = new Blob([isBlob && inNode ? await source.arrayBuffer() : source]);
  return { file, name: source.name ?? role };
}

async function cores() {
  return inNode ? (await builtIn("os")).availableParallelism() : navigator.hardwareConcurrency;
}

export async function load(source, { classifier, threads, precision, signal, ...rest } = {}) {
  for (const name in rest) throw new AdmError("argument", `load has no option ${name}`);
  const files = [await fileOf(source, "the model")];
  if (classifier) files.push(await fileOf(classifier, "the classifier"));
  threads ??= Math.min(await cores(), MOST_DEFAULT_THREADS);
  if (!Number.isInteger(threads) || threads < 1 || threads > MOST_THREADS) {
    throw new AdmError("argument", `threads is ${threads}; use 1 to ${MOST_THREADS}`);
  }
  return Model.load({ files, threads: sharesMemory ? threads : 1, precision }, signal);
}
