"""python -m tests.fuzz.seeds FOLDER: small models of every kind, and their headers."""

import random
import shutil
import sys
from pathlib import Path

import gguf

import convert
from tests.support import edm_files
from tests.support.random_programs import random_network
from tests.support.synthetic import TYPES, Coder, Design, Level, write

RANDOM_PROGRAMS = 40


def models():
    """They fit each other, as a guided run needs."""
    shared = {"height": 4, "width": 4, "types": TYPES[::-1]}
    deep = Design((Level(), Level(8)), groups=4, variance="learned_range", **shared)
    deep.conv(len(deep.calls), 6, addend=deep.add("label", 6, (), [6, 3], (3, 6)))
    mean, tokens = Design(kind="classifier", **shared), Design(kind="classifier", **shared)
    mean.add("mean", 3, [len(mean.calls)])
    tokens.add("first_token", 3, [tokens.add("tokens", 3, [len(tokens.calls)], weight=(17, 3))])
    coders = [Coder("encoder", 8), Coder("decoder", 8)]
    return {
        "plain": Design(**shared),
        "grey": Design(image_channels=1, **shared),
        "upsampler": Design(kind="upsampler", **shared),
        "latent": Design(kind="inpainter", coders=coders, codes=5, **shared),
        "deep": deep,
        "mean": mean,
        "tokens": tokens,
    }


def header_of(model):
    """With the checksums that fuzz_loader.cpp expects."""
    reader = gguf.GGUFReader(model, "c")
    checksums = reader.fields["adm.checksums"]
    for part in checksums.data:
        checksums.parts[part][:] = 0
    return reader.data[: reader.data_offset].tobytes()


def main(folder):
    shutil.rmtree(folder / "models", ignore_errors=True)
    for part in ("models", "headers"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, network in models().items():
        write(network, folder / "models" / f"{name}.gguf")
    source = edm_files.save(folder / "edm.pkl", edm_files.weights("ncsn++", 8, (1, 2)))
    convert.to_gguf(source, folder / "models" / "edm.gguf")
    headers = {model.stem: header_of(model) for model in (folder / "models").iterdir()}
    for seed in range(RANDOM_PROGRAMS):
        network = random_network(random.Random(seed))
        headers[f"random-{seed}"] = header_of(write(network, folder / "random.gguf"))
    for name, header in headers.items():
        (folder / "headers" / name).write_bytes(header)
        (folder / "headers" / f"{name}-portable").write_bytes(header + b"\0")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
