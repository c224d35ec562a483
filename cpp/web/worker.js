// Holds one model, and answers index.js's requests to it, one at a time.

const port = globalThis.process?.versions?.node
  ? (await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:worker_threads")).parentPort
  : globalThis;

const OUT_OF_MEMORY = 4; // an adm_status
let model;

async function read(file, name) {
  const room = model.reserve(file.size);
  if (!room.value) {
    const size = (file.size / 1e9).toFixed(1);
    const message =
      `${name}: at ${size} GB it is too large for WebAssembly, which must hold it twice in at ` +
      "most 4 GB; make it smaller with `adm convert OLD.gguf NEW.gguf --type q4_0`";
    return { status: OUT_OF_MEMORY, message };
  }
  const reader = file.stream().getReader();
  for (let at = 0, piece; (piece = (await reader.read()).value); at += piece.length) {
    room.value.set(piece, at);
  }
}

const requests = {
  async load({ files, threads, precision }) {
    const program = threads > 1 ? await import("./threaded.js") : await import("./single.js");
    model = new (await program.default({ helpers: threads - 1 })).Model();
    let reply;
    for (const { file, name } of files) {
      reply = (await read(file, name)) ?? model.load(name, threads, precision);
      if (reply.status) break;
    }
    return reply;
  },
  plan: (options) => model.plan(options),
  sample: (options, progress, preview) => model.sample(options, progress, preview),
  forward: (batch, progress) => model.forward(batch, progress),
};

port.addEventListener("message", async ({ data: { name, argument, stop, wantsPreviews } }) => {
  const progress = (done, total) => {
    port.postMessage({ progress: [done, total] });
    return !stop || Atomics.load(stop, 0) === 0;
  };
  const preview = (pictures, first) => port.postMessage({ preview: [pictures, first] });
  try {
    port.postMessage(await requests[name](argument, progress, wantsPreviews ? preview : null));
  } catch (error) {
    port.postMessage({ crash: String(error) });
  }
});
