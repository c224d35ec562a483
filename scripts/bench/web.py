"""A CIFAR-10 pass in Chromium: our module beside onnxruntime-web's WebAssembly."""

import shutil
import statistics
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from serve_web import serving

from bench.cases import CIFAR
from bench.engines import Setup, export_onnx
from bench.workers import SETTLING_SECONDS, apart

PACKAGE = Path(__file__).parents[2] / "build-web/package"
PEER = "onnxruntime-web@1.31.1"
WARM_UP_PASSES = 5  # the browser compiles hot code a second time

# Each leaves a function `pass` in its page.
OURS = """async ({ x, t, threads }) => {
  const { load } = await import("./adm/index.js");
  const model = await load(await (await fetch("model.gguf")).blob(), { threads });
  if (model.info.threads !== threads) throw new Error("the page has no threads");
  const images = { width: 32, height: 32, data: Float32Array.from(x) };
  globalThis.pass = () => model.forward(images, t);
}"""
THEIRS = """async ({ x, t, threads }) => {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  ort.env.wasm.numThreads = threads;
  const externalData = [{ path: "model.onnx.data", data: "onnx/model.onnx.data" }];
  const session = await ort.InferenceSession.create("onnx/model.onnx", { externalData });
  const feed = {
    [session.inputNames[0]]: new ort.Tensor("float32", x, [1, 3, 32, 32]),
    [session.inputNames[1]]: new ort.Tensor("float32", t, [1]),
  };
  globalThis.pass = async () => Object.values(await session.run(feed))[0].data;
}"""
TIMED = """async () => {
  const started = performance.now();
  await pass();
  return performance.now() - started;
}"""


def _site(folder: Path, weight_type: str) -> Path:
    setup = Setup(replace(CIFAR, batch=1), folder, 1)
    site = folder / "web"
    site.mkdir(exist_ok=True)
    (site / "index.html").touch()
    for name, target in (
        ("adm", PACKAGE),
        ("model.gguf", CIFAR.gguf(folder, weight_type)),
        ("onnx", apart(export_onnx, setup).parent),
    ):
        (site / name).unlink(missing_ok=True)
        (site / name).symlink_to(target)
    install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(site), PEER]
    subprocess.run(install, check=True)
    return site


def compare_web(folder: Path, weight_type: str, rounds: int) -> None:
    chromium = shutil.which("chromium")
    if not (chromium and (PACKAGE / "threaded.wasm").exists()):
        raise SystemExit("error: --web needs Chromium and the module; run scripts/test_web.sh")
    x, t = (array.ravel().tolist() for array in replace(CIFAR, batch=1).inputs())
    with serving(_site(folder, weight_type)) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        print(f"{CIFAR.name}: one pass in Chromium {browser.version}, ours from {weight_type}")
        for threads in (1, 2):
            pages, outputs = [browser.new_page(), browser.new_page()], []
            for page, engine in zip(pages, (THEIRS, OURS), strict=True):
                page.goto(address)
                page.evaluate(engine, {"x": x, "t": t, "threads": threads})
                for _ in range(WARM_UP_PASSES):
                    output = page.evaluate("async () => [...await pass()]")
                outputs.append(np.array(output))
            times = []
            for page in pages * rounds:  # in turns, so that a drift in the machine hits both alike
                time.sleep(SETTLING_SECONDS)
                times.append(page.evaluate(TIMED))
            theirs, ours = statistics.median(times[::2]), statistics.median(times[1::2])
            difference = np.linalg.norm(outputs[0] - outputs[1]) / np.linalg.norm(outputs[0])
            print(
                f"threads {threads}: {PEER} {theirs:.0f} ms, ours {ours:.0f} ms, "
                f"ratio {theirs / ours:.2f}, differs {difference:.0e}",
                flush=True,
            )
            for page in pages:
                page.close()
