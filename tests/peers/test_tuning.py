"""adm tune, and the sampler that it stores."""

import json
import re

import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from gguf import GGUFReader
from scipy.fft import dctn, idctn

import convert
from runtime_bridge import BridgeError, Model
from tests.support import torch_samplers
from tests.support.cases import DIGITS, DIGITS_FLAGS, SAMPLE_TOLERANCE, relative_error
from tests.support.commands import BRIDGE, refusal, succeeds
from tests.support.torch_models import seeded
from tests.support.torch_samplers import ALPHA_BAR, SEED, SHAPE

pytestmark = pytest.mark.filterwarnings("ignore")
TUNE = [*BRIDGE, "tune", "--device", "cpu"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    options = {"config": DIGITS_FLAGS, "flags": "--default_sampler ipndm", "measure": False}
    convert.to_gguf(DIGITS, folder / "plain.gguf", "f32", **options)
    said = succeeds(TUNE, folder / "plain.gguf", folder / "tuned.gguf", "--steps", 6).stderr
    (folder / "said").write_text(said)
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
    return Model(folder / "tuned.gguf", "cpu")


def table_of(path):
    fields = GGUFReader(path).fields
    names = ("sigmas", "colours", "edges", "weights")
    return [np.array(fields[f"adm.fitted.{name}"].contents()) for name in names]


def test_the_runner_follows_the_table_as_the_format_defines_it(folder, tuned, network):
    sigmas, colours, edges, weights = table_of(folder / "tuned.gguf")
    colours, rows = colours.reshape(3, 3), iter(weights.reshape(-1, 3, len(edges) + 1))
    bands = (np.add.outer(*[np.arange(16) ** 2] * 2)[..., None] >= edges).sum(-1)

    def mixed(terms):
        spectra = (dctn(np.tensordot(colours, t[0], 1), axes=(1, 2), norm="ortho") for t in terms)
        total = sum(next(rows)[:, bands] * spectrum for spectrum in spectra)
        return np.tensordot(colours.T, idctn(total, axes=(1, 2), norm="ortho"), 1)[None]

    terms = [torch.randn(SHAPE, generator=torch.manual_seed(SEED)).numpy(), np.ones(SHAPE)]
    for sigma in sigmas:
        t = np.interp(np.log(sigma), np.log(1 / ALPHA_BAR - 1) / 2, range(1000))
        x = torch.tensor(mixed(terms) / np.hypot(1, sigma)).float()
        terms.append(torch_samplers.estimates(network, x, t, 1 / (1 + sigma**2))[0].numpy())
    assert relative_error(tuned.sample(seed=SEED), mixed(terms)) <= SAMPLE_TOLERANCE


def test_it_beats_the_usual_sampler_at_its_own_count_on_other_seeds(folder, tuned):
    truth = tuned.sample(8, sampler="ipndm", steps=50)
    fitted, usual = tuned.sample(8), tuned.sample(8, sampler="ipndm", steps=6)
    errors = [np.median(np.square(x - truth).mean((1, 2, 3))) for x in (fitted, usual)]
    assert errors[0] < errors[1] / 2
    said = (folder / "said").read_text()
    assert re.search(r"ipndm, 15 passes: median \d.*\n.*fitted, 6 passes: median \d", said)


def test_it_reports_what_the_runner_gives_and_may_be_tuned_again(folder, tuned, tmp_path):
    again = succeeds(TUNE, folder / "tuned.gguf", tmp_path / "again.gguf", "--steps", 2).stderr
    assert "the untuned default, ipndm, 15 passes" in again
    seeds = 38, (1 << 30) + 48  # those that it did not fit
    truth = tuned.sample(*seeds, sampler="ipndm", steps=50).clip(-1, 1)
    errors = np.square(Model(tmp_path / "again.gguf", "cpu").sample(*seeds).clip(-1, 1) - truth)
    said = float(re.search(r"fitted, 2 passes: median (\S+) dB", again)[1])
    assert said == pytest.approx(np.median(10 * np.log10(4 / errors.mean((1, 2, 3)))), abs=0.1)


def test_batches_and_given_noise_change_nothing(tuned):
    images = tuned.sample(3, 7)
    assert np.array_equal(images, tuned.sample(3, 7, batch_size=1))
    assert np.array_equal(images[1:2], tuned.sample(noise=tuned.noise(8)))


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 7},
        {"width": 32},
        {"respacing": "6"},
        {"eta": 0},
        {"guidance": lambda x, t: 0 * x},
        {"task": "invert", "image": np.zeros(SHAPE)},
    ],
)
def test_another_run_takes_the_usual_sampler(folder, tuned, options):
    assert tuned.plan(**options).sampler == Model(folder / "plain.gguf").plan(**options).sampler
    with pytest.raises(BridgeError, match="at its own size and steps"):
        tuned.plan(sampler="fitted", **options)


def test_the_summary_says_so(folder, sampler_command, tmp_path):
    command = [*sampler_command, folder / "tuned.gguf", "-o", tmp_path / "a.png"]
    assert "6 fitted steps" in succeeds(command, "--steps", 6).stderr
    assert "so the usual one ran" in succeeds(command, "--steps", 3).stderr
    untuned = [*sampler_command, folder / "plain.gguf", "-o", tmp_path / "a.png"]
    assert "adm tune" in refusal(untuned, "--sampler", "fitted")


def test_it_survives_requantising(folder, tmp_path):
    convert.to_gguf(folder / "tuned.gguf", path := tmp_path / "small.gguf", "q8_0")
    shown = json.loads(succeeds(BRIDGE, "info", path, "--json").stdout)
    assert (shown["default_sampler"], shown["default_passes"]) == ("fitted", 6)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("weights", lambda v: v[1:]),
        ("sigmas", lambda v: v[::-1]),
        ("colours", lambda v: v * np.nan),
    ],
)
def test_a_table_that_does_not_fit_is_refused(folder, tmp_path, name, change):
    table = dict(
        zip(("sigmas", "colours", "edges", "weights"), table_of(folder / "tuned.gguf"), strict=True)
    )
    table[name] = change(table[name])
    keys = {f"adm.fitted.{key}": values.tolist() for key, values in table.items()}
    convert.with_fitted_sampler(folder / "plain.gguf", path := tmp_path / "bad.gguf", keys)
    with pytest.raises(BridgeError, match=r"bad\.gguf"):
        Model(path)


def test_a_flow_with_classes_and_a_condition_is_fitted_to_examples(tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    sizes = {"block_out_channels": [32], "layers_per_block": 1, "num_class_embeds": 3}
    net = seeded(UNet2DModel(8, 3, 1, **blocks, **sizes))
    DDPMPipeline(net, DDPMScheduler()).save_pretrained(tmp_path / "run")
    plain, target = tmp_path / "plain.gguf", tmp_path / "tuned.gguf"
    convert.to_gguf(
        tmp_path / "run", plain, flags="--condition last --prediction flow", measure=False
    )
    assert "--condition" in refusal(TUNE, plain, target)
    assert "the output is the input" in refusal(TUNE, plain, plain)
    np.save(tmp_path / "a.npy", scans := np.random.default_rng(0).random((20, 2, 9, 12)))
    succeeds(TUNE, plain, target, "--condition", tmp_path / "a.npy", "--steps", 4)
    model, given = Model(target), scans[:8, :, :8, :8]
    truth = model.sample(condition=given, sampler="ipndm", steps=50)
    fitted, usual = (model.sample(condition=given, sampler=s, steps=4) for s in (None, "ipndm"))
    assert relative_error(fitted, truth) < relative_error(usual, truth)
