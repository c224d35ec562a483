"""Each engine, made ready to run one pass. For a classifier, the pass is the input's gradient."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from numpy.typing import NDArray

from bench.cases import CIFAR, Case

Pass = Callable[[], NDArray[Any]]

# Each at its own default precision. OpenVINO's is bfloat16, on a CPU that has it.
DEFAULT_PEERS = ("eager", "channels-last", "onnxruntime", "openvino")
STOCK_GRAPHS = ("portable", "unfolded")  # with folded norms, and without
EXTRA_PEERS = ("compile", "eager-bf16", "openvino-f32")


@dataclass(frozen=True)
class Setup:
    case: Case
    folder: Path
    threads: int
    weight_type: str = "f16"
    device: str = "cpu"
    precision: str | None = None
    samples: bool = False  # a whole default run stands in place of the pass


def load_ours(setup: Setup, kernels: str | None = None) -> tuple[Any, Pass]:
    from runtime_bridge import Classifier, Model

    path, inputs = setup.case.gguf(setup.folder, setup.weight_type), setup.case.inputs()
    if setup.case.is_classifier:
        classifier = Classifier(path, setup.device, setup.threads, kernels, setup.precision)
        return classifier, lambda: classifier.gradient(*inputs)
    model = Model(path, setup.device, setup.threads, kernels, setup.precision)
    if setup.samples:
        return model, lambda: model.sample(setup.case.batch)
    if setup.case.pulls_back:
        x, t, *labels = inputs
        return model, lambda: model.vjp(x, t, model.forward(x, t, *labels), *labels)
    return model, lambda: model.forward(*inputs)


def _pytorch(setup: Setup, engine: str) -> Pass:
    import torch

    torch.set_num_threads(setup.threads)
    torch.backends.cudnn.allow_tf32 = False  # so that float32 is a reference
    torch.backends.cudnn.benchmark = engine.endswith("fp16")
    place = "cuda" if setup.device == "cuda" else "cpu"
    network = setup.case.network(setup.folder).to(place)
    x, t, *labels = (torch.from_numpy(array).to(place) for array in setup.case.inputs())
    if engine.endswith("fp16"):  # as guided-diffusion's --use_fp16 does
        network.convert_to_fp16()
        network.dtype = torch.float16
    if engine in ("channels-last", "compile", "compile-fp16", "eager-bf16"):
        network, x = (item.to(memory_format=torch.channels_last) for item in (network, x))
    if engine.startswith("compile"):
        torch._inductor.config.freezing = True
        network = torch.compile(network, mode="reduce-overhead" if place == "cuda" else None)

    def forward() -> Any:
        with torch.no_grad(), torch.autocast("cpu", enabled=engine == "eager-bf16"):
            return network(x, t, *labels).float().cpu().numpy()

    def gradient() -> Any:
        leaf = x.detach().requires_grad_()
        chosen = network(leaf, t).log_softmax(-1)[range(len(x)), labels[0]]
        return torch.autograd.grad(chosen.sum(), leaf)[0].cpu().numpy()

    def pullback() -> Any:
        out = network(leaf := x.detach().requires_grad_(), t, *labels)
        return torch.autograd.grad(out, leaf, out.detach())[0].cpu().numpy()

    def sample(passes: int) -> Any:
        """Each step is one operation on the device, which no real sampler could beat."""
        image = x.clone()
        with torch.no_grad():
            for _ in range(passes):
                image.lerp_(network(image, t, *labels)[:, :3].float(), 0.1)
        return image.cpu().numpy()

    if setup.samples:
        return partial(sample, load_ours(setup)[0].plan().passes)
    if setup.case.pulls_back:
        return pullback
    return gradient if setup.case.is_classifier else forward


def export_onnx(setup: Setup) -> Path:
    path = setup.case.file(setup.folder, f".batch{setup.case.batch}.onnx") / "model.onnx"
    if not path.exists():
        import torch

        path.parent.mkdir(exist_ok=True)
        inputs = tuple(map(torch.from_numpy, setup.case.inputs()))
        torch.onnx.export(
            setup.case.network(setup.folder), inputs, path, external_data=True, verbose=False
        )
    return path


def _onnxruntime(setup: Setup) -> Pass:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    session = onnxruntime.InferenceSession(export_onnx(setup), options, ["CPUExecutionProvider"])
    feed = {
        slot.name: array
        for slot, array in zip(session.get_inputs(), setup.case.inputs(), strict=True)
    }
    return lambda: session.run(None, feed)[0]


def compile_openvino(setup: Setup, in_float32: bool = False) -> Any:
    import openvino

    options = {"INFERENCE_NUM_THREADS": setup.threads, "PERFORMANCE_HINT": "LATENCY"}
    options |= {"INFERENCE_PRECISION_HINT": "f32"} if in_float32 else {}
    return openvino.Core().compile_model(export_onnx(setup), "CPU", options)


def load(engine: str, setup: Setup) -> Pass:
    if engine == "ours":
        network, run = load_ours(setup)
        if setup.device == "cuda" and network.info.kernels != "cuda":
            raise RuntimeError(f"auto took the {network.info.kernels} kernels, and not ours")
        return run
    if engine == "portable":
        return load_ours(setup, "portable")[1]
    if engine == "unfolded":
        with mock.patch.dict(os.environ, ADM_LEAST_FOLDED=str(2**31 - 1)):
            return load_ours(setup, "portable")[1]
    if engine == "onnxruntime":
        return _onnxruntime(setup)
    if engine.startswith("openvino"):
        compiled = compile_openvino(setup, engine.endswith("f32"))
        inputs = setup.case.inputs()
        return lambda: compiled(inputs)[0]
    return _pytorch(setup, engine)


def applies(engine: str, case: Case) -> bool:
    if case.is_classifier or case.pulls_back:
        return engine in ("eager", "channels-last", "eager-fp16", *STOCK_GRAPHS)
    if case.is_edm and engine.startswith(("onnxruntime", "openvino")):
        return False  # its attention cannot be exported
    if case.name == CIFAR.name and engine.endswith("fp16"):
        return False  # that is guided-diffusion's own mode
    cpuinfo = Path("/proc/cpuinfo")
    return not engine.endswith("bf16") or (cpuinfo.exists() and "bf16" in cpuinfo.read_text())
