"""python -m tests.fuzz.seeds FOLDER: small models of every kind, and their headers."""

import sys
from dataclasses import replace
from pathlib import Path

import gguf

import convert
from tests.support import edm_files
from tests.support.synthetic import TYPES, Design, Level, write

PLAIN = Design(height=4, width=4)
DEEP = replace(
    PLAIN,
    levels=(Level(), Level(down_heads=2, up_heads=1, resampling="block")),
    classes=3,
    middle_heads=4,
    scale_shift=True,
    types=tuple(TYPES),
)
DESIGNS = {
    "plain": PLAIN,
    "grey": replace(PLAIN, image_channels=1),
    "deep": replace(DEEP, variance="learned_range", padding=0),
    "upsampler": replace(PLAIN, kind="upsampler", variance="learned"),
    "attention": replace(DEEP, kind="classifier", pool="attention"),
    **{
        pool: replace(PLAIN, kind="classifier", classes=3, pool=pool)
        for pool in ("adaptive", "spatial", "spatial_v2")
    },
}


def main(folder):
    for part in ("models", "headers"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index, (name, design) in enumerate(DESIGNS.items()):
        write(design, folder / "models" / f"{name}.gguf", version=1 + index % 2)
    source = edm_files.save(folder / "edm.pkl", edm_files.weights("ncsn++", 8, (1, 2)))
    convert.to_gguf(source, folder / "models" / "edm.gguf")
    for model in (folder / "models").iterdir():
        name = model.stem
        header = model.read_bytes()[: gguf.GGUFReader(model).data_offset]
        (folder / "headers" / name).write_bytes(header)
        (folder / "headers" / f"{name}-portable").write_bytes(header + b"\0")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
