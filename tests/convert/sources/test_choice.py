import pytest

from convert import ConvertError
from convert.sources.choice import choose

W = "diffusion_pytorch_model.safetensors"
RUN = [
    f"unet/{W}",
    *(f"checkpoint-{step}/{part}/{W}" for step in (900, 1000) for part in ("unet", "unet_ema")),
    "checkpoint-1000/optimizer.bin",
]


@pytest.mark.parametrize(
    ("names", "taken"),
    [
        (RUN, f"checkpoint-1000/unet_ema/{W}"),
        ([name for name in RUN if "ema" not in name], f"unet/{W}"),
        ([name for name in RUN[1:] if "ema" not in name], f"checkpoint-1000/unet/{W}"),
        ([f"unet/{W}", f"unet_ema/{W}", "optimizer.bin"], f"unet_ema/{W}"),
        (
            ["ema_0.9999_999999.pt", "ema_0.9999_1000000.pt", "opt1000000.pt"],
            "ema_0.9999_1000000.pt",
        ),
        (["a/ema_0.999_20.pt", "a/ema_0.9999_20.pt", "a/model30.pt"], "a/ema_0.9999_20.pt"),
    ],
)
def test_a_training_run_gives_its_newest_ema_and_says_so(names, taken):
    name, (note,) = choose(names, "folder")
    assert name == taken
    assert taken in note


def test_a_published_pipeline_prevails_over_its_checkpoints():
    assert choose(RUN, "repository", is_published=True)[0] == f"unet/{W}"


def test_the_index_of_the_fp16_shards():
    index = f"unet/{W}.index.fp16.json"
    assert choose([index, "vae/other.bin"], "folder") == (index, [])


@pytest.mark.parametrize(
    "names",
    [
        ["a/ema_0.9999_10.pt", "b/ema_0.9999_20.pt"],
        ["ema_0.9999_10.pt", "ema_latest.pt"],
        [f"a/unet/{W}", f"b/unet/{W}"],
    ],
)
def test_several_runs_are_not_chosen_among(names):
    with pytest.raises(ConvertError, match="holds 2 checkpoints"):
        choose(names, "folder")
