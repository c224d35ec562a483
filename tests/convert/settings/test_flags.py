import hashlib
import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import convert
from convert.families.guided_diffusion import FAMILY, recognise_as
from convert.plumbing.errors import MissingFlagsError, UsageError
from convert.settings.flags import parse_flags
from convert.settings.given import Given
from convert.settings.published import Published
from convert.settings.resolver import CodeBase
from convert.settings.table import GUIDED
from tests.support import cases
from tests.support.networks import CASE, FLAGS, guided_shapes, heads_in, network_of

M32, M64, M128 = (1, 2, 2, 2), (1, 2, 3, 4), (1, 1, 2, 3, 4)
M256, M512 = (1, 1, 2, 2, 4, 4), (0.5, 1, 1, 2, 2, 4, 4)
CLASSES, CONV = {"classes": 1000}, {"updown": False}
ORDER = "use_new_attention_order"
SCHEDULE = ("noise_schedule", "diffusion_steps", "prediction", "rescale_timesteps")
SMALL = cases.case(CASE)["tensors"]
FFHQ = guided_shapes(128, 1, M256, {16})
FLOW = FFHQ | {"out.2.weight": (3, 128, 3, 3), "out.2.bias": (3,)}
CIFAR = guided_shapes(128, 3, M32, {2, 4}, **CONV)
ADM64 = guided_shapes(192, 3, M64, {2, 4, 8}, **CLASSES)


def recognised(shapes, flags="", name="model.pt", like=None):
    network = network_of(shapes)
    with mock.patch.object(Published, "has_digest_of", return_value=False):  # there is no file
        found = network.recognise(Given(parse_flags(flags), (), Path(name), like))
    if found.doubt.question:
        raise found.doubt.question
    return found


def middle_heads(found):
    return found.model.unet.conventions.heads["middle.0.attn"]


# As the models' own repositories give them: the shapes, and the parameters to check those by;
# then the size, middle heads, new attention order, schedule, steps and timestep scale.
PUBLISHED = [
    (ADM64, 295_904_454, (64, 12, True, "cosine", 1000, 1)),
    (
        guided_shapes(256, 2, M128, {4, 8, 16}, **CLASSES),
        421_529_606,
        (128, 4, False, "linear", 1000, 1),
    ),
    (
        guided_shapes(256, 2, M256, {8, 16, 32}, **CLASSES),
        553_838_086,
        (256, 16, False, "linear", 1000, 1),
    ),
    (guided_shapes(256, 2, M256, {8, 16, 32}), 552_814_086, (256, 16, False, "linear", 1000, 1)),
    (
        guided_shapes(256, 2, M512, {16, 32, 64}, **CLASSES),
        558_997_638,
        (512, 16, False, "linear", 1000, 1),
    ),
    (
        guided_shapes(192, 2, M256, {8, 16, 32}, inputs=6, **CLASSES),
        311_795_910,
        (256, 4, False, "linear", 1000, 1),
    ),
    (
        guided_shapes(192, 2, M256, {16, 32}, inputs=6, **CLASSES),
        308_835_270,
        (512, 12, False, "linear", 1000, 1),
    ),
    (guided_shapes(128, 3, M64, {4, 8}, **CONV), 121_063_942, (64, 4, False, "cosine", 4000, 0.25)),
    (guided_shapes(128, 3, M32, {2, 4}, **CONV), 52_546_438, (32, 4, False, "cosine", 4000, 0.25)),
    (
        guided_shapes(192, 3, M64, {4, 8}, **CONV, **CLASSES),
        273_049_350,
        (64, 4, False, "cosine", 4000, 1),
    ),
    (
        guided_shapes(192, 2, M256, {16, 32}, inputs=6, **CONV, **CLASSES),
        279_792_390,
        (256, 4, False, "linear", 4000, 1),
    ),
    (
        guided_shapes(128, 2, M256, {16}, scale_shift=False, **CONV),
        113_676_678,
        (256, 1, False, "linear", 1000, 1),
    ),
    (guided_shapes(256, 2, M512, {16, 32, 64}), 557_973_638, (512, 16, False, "linear", 1000, 1)),
    (guided_shapes(128, 2, M512, {16, 32, 64}), 139_579_462, (512, 4, False, "linear", 1000, 1)),
    (guided_shapes(128, 2, M256, {8, 16, 32}), 138_289_926, (256, 4, False, "linear", 1000, 1)),
    (FFHQ, 93_563_910, (256, 8, False, "linear", 1000, 1)),
    (guided_shapes(128, 3, M32, {2, 4}), 57_094_662, (32, 8, True, "cosine", 1000, 1)),
    (guided_shapes(192, 3, M64, {2, 4, 8}), 295_136_454, (64, 12, True, "cosine", 1000, 1)),
    (guided_shapes(256, 3, M128, {4, 8, 16}), 542_811_398, (128, 16, True, "cosine", 1000, 1)),
]


NAMES = """64x64_diffusion 128x128_diffusion 256x256_diffusion lsun_horse 512x512_diffusion
64_256_upsampler 128_512_upsampler imagenet64_uncond_100M_1500K cifar10_uncond_50M_500K
imagenet64_cond_270M_250K upsample_cond_500K PADexpanded 512x512_diffusion_uncond_finetune_008100
portrait_generator_v001_ema_0.9999_1MM ukiyo-e ffhq_10m ADM-IP ADM-baseline ADM-IP"""


@pytest.mark.parametrize(("name", "row"), list(zip(NAMES.split(), PUBLISHED, strict=True)))
def test_a_published_file_needs_no_flags(name, row):
    shapes, parameters, hidden = row
    assert sum(map(math.prod, shapes.values())) == parameters
    found = recognised(shapes, "--batch_size 4 --use_fp16 True", f"{name}.pt")
    assert recognised(shapes, like=name).model.keys() == found.model.keys()
    diffusion, schedule = found.model.diffusion, found.settings["noise_schedule"].value
    order = not found.model.unet.conventions.heads_outermost
    taken = (
        found.model.height,
        middle_heads(found),
        order,
        schedule,
        len(diffusion.betas),
        diffusion.timestep_scale,
    )
    assert taken == hidden
    assert {setting.origin for setting in found.settings.values()} == {"published model"}


@pytest.mark.parametrize(
    ("shapes", "flags", "needed"),
    [
        (FFHQ, "--image_size 256", {"num_heads", ORDER, *SCHEDULE}),
        (FFHQ, "--num_head_channels 64", {"image_size", ORDER, *SCHEDULE}),
        (ADM64, "--num_heads 2 --image_size 64", {ORDER, *SCHEDULE}),
        (
            FFHQ,
            "--image_size 256 --num_heads 1 --diffusion_steps 1000",
            {"noise_schedule", "prediction"},
        ),
        (FLOW, "--num_heads 1 --prediction flow", {"image_size"}),
        (FFHQ, "--image_size 256 --num_heads 2 --noise_schedule cosine", {ORDER}),
        (SMALL, f"{FLAGS} --diffusion_steps 4000", {"rescale_timesteps"}),
        (SMALL, "--channel_mult 1,2,2 --num_heads 1 --noise_schedule linear", {"image_size"}),
        (
            guided_shapes(24, 1, (1, 2), {2}),
            "--image_size 8 --num_heads 1 --noise_schedule linear",
            {"norm_num_groups"},
        ),
    ],
)
def test_a_doubtful_default_is_asked_for(shapes, flags, needed):
    with pytest.raises(MissingFlagsError) as error:
        recognised(shapes, flags)
    assert set(error.value.needed) == needed


@pytest.mark.parametrize("name", ["FFHQ_10M.PT", "ffhq_10m (1).pt", "ffhq-10m(2).pt.safetensors"])
def test_the_published_name_as_people_save_it(name):
    assert middle_heads(recognised(FFHQ, name=name)) == 8


@pytest.mark.parametrize("name", ["model.pt", "my_ffhq_10m.pt", "64x64_diffusion.pt"])
def test_published_shapes_alone_prove_nothing(name):
    with pytest.raises(MissingFlagsError, match="--like ffhq_10m, or --image_size PIXELS"):
        recognised(FFHQ, name=name)


def test_a_known_digest_is_a_witness(tmp_path):
    (path := tmp_path / "renamed.pt").write_bytes(b"weights")
    known = (hashlib.sha256(b"weights").hexdigest()[:32],)
    code = CodeBase(GUIDED, published=[replace(row, sha256=known) for row in FAMILY.published])
    network = network_of(FFHQ).network
    assert "SHA-256" in recognise_as(code, network, Given({}, (), path)).notes[0]
    path.write_bytes(b"others")
    assert recognise_as(code, network, Given({}, (), path)).doubt.question


def test_a_complete_command_keeps_the_defaults_even_with_published_shapes():
    found = recognised(CIFAR, "--image_size 32 --num_res_blocks 3 --learn_sigma True")
    assert (found.settings["noise_schedule"].value, len(found.model.diffusion.betas)) == (
        "linear",
        1000,
    )


def test_like_serves_a_fine_tuning_with_other_classes_and_yields_to_flags():
    shapes = guided_shapes(192, 3, M64, {2, 4, 8}, classes=7)
    found = recognised(shapes, "--num_heads 2", like="64x64_diffusion.pt")
    assert (middle_heads(found), found.settings["noise_schedule"].value) == (2, "cosine")


@pytest.mark.parametrize(
    ("shapes", "like", "cause"),
    [
        (FFHQ, "64x64_diffusion", "has other shapes; the shapes are those of ffhq_10m"),
        (SMALL, "ffhq10m", "did you mean ffhq_10m"),
    ],
)
def test_like_must_name_a_model_of_these_shapes(shapes, like, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        recognised(shapes, like=like)


@pytest.mark.parametrize(
    ("inputs", "flags"),
    [(4, ""), (12, ""), (6, "--image_size 16"), (6, "--image_size 16 --learn_sigma True")],
)
def test_extra_input_channels_are_asked_about_as_conditioning(inputs, flags):
    with pytest.raises(MissingFlagsError, match="conditioned"):
        recognised(guided_shapes(32, 1, (1, 1), {2}, inputs=inputs), flags)


def test_unknown_shapes_without_flags_are_refused():
    with pytest.raises(MissingFlagsError) as error:
        recognised(SMALL)
    assert {"image_size", "num_heads", "noise_schedule", "diffusion_steps"} <= set(
        error.value.needed
    )


def test_given_flags_overrule_a_published_model_with_a_note():
    found = recognised(
        FFHQ, f"--image_size 256 --num_heads 2 --{ORDER} False --noise_schedule cosine"
    )
    assert (middle_heads(found), found.settings["diffusion_steps"].origin) == (
        2,
        "guided-diffusion's default",
    )
    assert "ffhq_10m" in found.notes[0]


@pytest.mark.parametrize(
    "flag",
    [
        "--num_channels 64",
        "--num_res_blocks 2",
        "--channel_mult 1,2",
        "--attention_resolutions 32,16",
        "--learn_sigma False",
        "--class_cond no",
        "--resblock_updown 0",
        "--use_scale_shift_norm f",
        "--num_res_blocks 1,1",
        "--in_channels 1",
        "--out_channels 2",
    ],
)
def test_a_contradictory_flag_is_named(flag):
    with pytest.raises(
        convert.ConvertError, match=f"{flag.split()[0]} .* contradicts the checkpoint"
    ):
        recognised(SMALL, f"{FLAGS} {flag}")


@pytest.mark.parametrize(
    ("shapes", "flags", "cause"),
    [
        (SMALL, f"{FLAGS} --image_size 30", "multiple of 4"),
        (SMALL, f"{FLAGS} --num_head_channels 48", "cannot be split"),
        (SMALL, f"{FLAGS} --diffusion_steps 10 --rescale_timesteps False", "betas outside"),
        (ADM64, "--image_size 256", "multipliers of size 64"),
        (SMALL, "--large_size 32", "no upsampler"),
        (
            cases.case("classifier_spatial")["tensors"],
            "--classifier_pool attention",
            "show spatial",
        ),
        (cases.case("classifier_attention")["tensors"], "--image_size 128", "show 64"),
        (cases.case("classifier_attention")["tensors"], "--classifier_depth 2", "show 1"),
    ],
)
def test_impossible_flags(shapes, flags, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        recognised(shapes, flags)


@pytest.mark.parametrize("pool", ["adaptive", "attention", "spatial", "spatial_v2"])
def test_a_classifier_needs_no_flags_and_ignores_the_diffusion_models(pool):
    for flags in ("", "--num_channels 192 --num_head_channels 32 --diffusion_steps 4000"):
        found = recognised(cases.case(f"classifier_{pool}")["tensors"], flags)
        assert (found.model.structure.pool, found.model.height) == (pool, 64)
        assert heads_in(found.model.keys())[:2] == [3, 4]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num_head_chanels 64", "did you mean --num_head_channels"),
        ("--num-heads 4", "did you mean --num_heads"),
        ("--learn_sigma", "has no value"),
        ("--learn_sigma maybe", "True or False"),
        ("--num_heads 0", "whole number"),
        ("--noise_schedule quad", "linear or cosine"),
        ("--attention_resolutions 32, 16", "belongs to no flag"),
    ],
)
def test_a_misspelt_flag_or_value(flags, cause):
    with pytest.raises(UsageError, match=cause):
        parse_flags(flags)


def test_flags_as_text_words_or_a_mapping_are_the_same():
    expected = parse_flags({"channel_mult": [1, 2], "learn_sigma": True, "num_heads": 2})
    assert (
        parse_flags("--num_heads 1 --channel_mult '1, 2' \\\n --learn_sigma=YES --num_heads 2")
        == expected
    )
    assert (
        parse_flags(["--channel_mult", "1,2", "--learn_sigma", "t", "--num_heads", "2"]) == expected
    )
