"""A live module is accelerated or converted with no flags for its network, or else refused."""

import copy
import gc
import weakref

import deepinv
import diffusers
import pytest
import torch
from guided_diffusion import script_util, unet

import convert
from runtime_bridge import BridgeError, Model
from runtime_bridge.pytorch import accelerate
from tests.support.cases import relative_error

pytestmark = pytest.mark.filterwarnings("ignore")

TIMES, CLASSES = torch.tensor([30.0, 700.0]), torch.tensor([2, 0])
PROCESS = "--noise_schedule cosine --diffusion_steps 1000 --prediction epsilon"
F16 = 5e-3  # the tolerance for a pass with weights of that type
GOOGLE = {"flip_sin_to_cos": False, "freq_shift": 1, "downsample_padding": 0, "norm_eps": 1e-6}


@torch.no_grad()
def randomised(net):
    torch.manual_seed(0)
    for name, weight in net.named_parameters():
        spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
        is_gain = weight.ndim == 1 and name.endswith("weight")
        weight.copy_(torch.randn_like(weight) * spread + is_gain)
    return net.eval()


def guided(inputs=3, outputs=3, kind=unet.UNetModel, **options):
    options = {"channel_mult": (1, 2), "num_heads": 2} | options
    return randomised(kind(8, inputs, 32, outputs, 1, [1, 2], **options))


def of_diffusers(**options):
    blocks = {"block_out_channels": (32, 64), "layers_per_block": 1}
    blocks |= {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"]}
    blocks |= {"up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    return randomised(diffusers.UNet2DModel(8, **blocks, **options))


def of_edm(kind):
    shapes = {"img_resolution": 8, "label_dim": 3, "model_channels": 64, "channel_mult": (1, 1)}
    shapes |= {"num_blocks": 1, "attn_resolutions": (4,), "pretrained": None}
    if kind == "adm":
        return randomised(deepinv.models.ADMUNet(**shapes))
    return randomised(deepinv.models.NCSNpp(kind, **shapes))


def noise(channels=3, side=8):
    return torch.randn(2, channels, side, side, generator=torch.Generator().manual_seed(1))


def error(ours, theirs):
    ours, theirs = (getattr(value, "sample", value) for value in (ours, theirs))
    return relative_error(*(torch.as_tensor(v).detach().double().numpy() for v in (ours, theirs)))


def assert_same(net, x, *arguments, **keywords):
    """In the result, and in its gradient."""
    found = []
    for module in (accelerate(net, device="cpu"), net):
        result = module(leaf := x.clone().requires_grad_(), *arguments, **keywords)
        result = getattr(result, "sample", result)
        found.append((result, *torch.autograd.grad(result.square().sum(), leaf)))
    assert all(error(ours, theirs) < F16 for ours, theirs in zip(*found, strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": 6, "num_heads_upsample": 4, "conv_resample": False},
        {"use_new_attention_order": True, "use_scale_shift_norm": True, "resblock_updown": True},
        {"inputs": 5, "outputs": 2},
    ],
)
def test_guided_diffusion(options):
    net = guided(num_classes=3, **options)
    assert_same(net, noise(net.in_channels), timesteps=TIMES, y=CLASSES)


def test_an_upsampler():
    assert_same(guided(kind=unet.SuperResModel), noise(), TIMES, low_res=noise(side=4))


@pytest.mark.parametrize("kind", ["adm", "ddpm", "ncsn"])
def test_edm_in_deepinv(kind):
    net, sigma = of_edm(kind), torch.tensor([0.1, 5])
    assert_same(net, noise(), sigma, torch.eye(3)[CLASSES])
    with pytest.raises(BridgeError, match="one-hot"):
        accelerate(net)(noise(), sigma, torch.ones(2, 3) / 3)


def test_diffusers_is_called_in_its_own_way():
    net = of_diffusers(num_class_embeds=3, norm_num_groups=8, attn_norm_num_groups=4, **GOOGLE)
    assert_same(net, noise(), 500.7, class_labels=CLASSES)
    fast = accelerate(net)
    assert (fast.config, fast.dtype, fast.device) == (net.config, net.dtype, net.device)
    (ours,) = fast(sample=noise(), timestep=TIMES, class_labels=CLASSES, return_dict=False)
    assert error(ours, net(noise(), TIMES, CLASSES)) < F16


def test_a_pipeline_samples_and_cannot_save_an_empty_network(tmp_path):
    net = of_diffusers()
    pipelines = [
        diffusers.DDPMPipeline(n, diffusers.DDPMScheduler()) for n in (accelerate(net), net)
    ]
    options = {"num_inference_steps": 4, "output_type": "np"}
    runs = [p.to("cpu")(generator=torch.manual_seed(1), **options).images for p in pipelines]
    assert error(*runs) < 3e-2
    with pytest.raises(BridgeError, match="use the original"):
        pipelines[0].save_pretrained(tmp_path)


def test_guided_diffusions_loops(network):
    process = script_util.create_gaussian_diffusion(
        learn_sigma=True, noise_schedule="cosine", timestep_respacing="5"
    )
    found = []
    for module in (accelerate(network, precision="exact"), network):
        torch.manual_seed(0)
        sample = process.p_sample_loop(module, (2, 3, 16, 16), model_kwargs={})
        found.append((sample, process.calc_bpd_loop(module, sample, model_kwargs={})["total_bpd"]))
    assert all(error(ours, theirs) < 1e-3 for ours, theirs in zip(*found, strict=True))


class TimeFirst(unet.UNetModel):
    def forward(self, t, x):
        return super().forward(x, 1000 * t.expand(len(x)))


def test_a_subclass_keeps_its_own_code_which_a_file_cannot(tmp_path):
    net, t = guided(kind=TimeFirst), torch.tensor(0.3)
    assert error(accelerate(net)(t, noise()), net(t, noise())) < F16
    with pytest.raises(convert.ConvertError, match=r"between 'time_embed.0' and 'time_embed.2'"):
        convert.to_gguf(net, tmp_path / "a.gguf", flags="--prediction flow")


def test_wrappers_and_narrow_types():
    net = guided(use_fp16=True)
    net.convert_to_fp16()
    fast = accelerate(torch.nn.DataParallel(torch.compile(net)))
    fast.convert_to_fp16()
    assert error(fast(noise(), TIMES), guided()(noise(), TIMES)) < F16
    net = of_diffusers().bfloat16()
    fast, x = accelerate(net), noise().bfloat16()
    assert fast.dtype == fast(x, 5).sample.dtype == torch.bfloat16
    assert error(fast(x, 5), net.float()(x.float(), 5)) < F16


def test_the_original_is_left_alone_and_let_go():
    net = guided(dropout=0.5).train()
    generator, before = torch.get_rng_state(), copy.deepcopy(net)
    fast = accelerate(net)
    assert torch.equal(generator, torch.get_rng_state())
    assert all(module.training and not module._forward_pre_hooks for module in net.modules())
    assert all(p.requires_grad for p in net.parameters())
    assert all(map(torch.equal, net.parameters(), before.parameters()))
    weight = weakref.ref(net.out[2].weight)
    net.out[2].weight.data.zero_()
    del net
    gc.collect()
    assert weight() is None
    assert error(copy.deepcopy(fast)(noise(), TIMES), before.eval()(noise(), TIMES)) < F16


@pytest.mark.parametrize(
    ("path", "name", "value", "named"),
    [
        ("middle_block.0.in_layers", "1", torch.nn.Tanh(), "and 'middle_block.0.in_layers.2'"),
        ("input_blocks.0.0", "padding_mode", "circular", "between 'input_blocks.0.0'"),
        ("output_blocks.1.1.attention", "n_heads", 1, "and 'output_blocks.1.1.proj_out'"),
        ("time_embed", "1", torch.nn.ReLU(), "and 'time_embed.2'"),
        ("out", "3", torch.nn.Tanh(), "'out.2' and its output"),
        ("", "extra", torch.nn.Linear(2, 2), "no use for extra.weight"),
        ("", "forward", print, "forward was replaced"),
    ],
)
def test_a_fork_is_refused_where_it_differs(tmp_path, path, name, value, named):
    net = guided()
    setattr(net.get_submodule(path), name, value)
    with pytest.raises(BridgeError, match=named):
        accelerate(net)
    with pytest.raises(convert.ConvertError, match=named):
        convert.to_gguf(net, tmp_path / "a.gguf", flags=PROCESS)


def test_what_cannot_be_done_is_refused():
    net = of_edm("ddpm")
    fast, labels = accelerate(net), torch.eye(3)[CLASSES]
    with pytest.raises(BridgeError, match="cannot take augment_labels"):
        fast(noise(), 0.1, labels, torch.ones(2, 9))
    with pytest.raises(BridgeError, match="no gradient for the time"):
        fast(noise(), torch.ones(2, requires_grad=True), labels)
    with pytest.raises(BridgeError, match=r"pytorch\.accelerate"):
        Model(net)
    with pytest.raises(BridgeError, match=r"no torch\.nn\.Module"):
        accelerate("model.pt")
    with pytest.raises(BridgeError, match="give one unmodified UNet"):
        accelerate(torch.nn.Linear(2, 2))


@pytest.mark.parametrize(
    "build",
    [
        lambda: guided(num_heads_upsample=4),
        lambda: guided(
            num_head_channels=16, use_new_attention_order=True, channel_mult=(1, 2, 3, 4)
        ),
        lambda: of_diffusers(norm_num_groups=8, **GOOGLE),
    ],
)
def test_a_file_needs_only_the_diffusions_settings(tmp_path, build):
    net, path = build(), tmp_path / "a.gguf"
    with pytest.raises(convert.ConvertError) as asked:
        convert.to_gguf(net, path, measure=False)
    assert set(asked.value.needed) - {"rescale_timesteps"} == {
        *PROCESS.replace("-", "").split()[::2]
    }
    summary = convert.to_gguf(net, path, "f32", flags=PROCESS, measure=False)
    assert summary.settings["norm_num_groups"].origin == "the live module"
    assert error(Model(path, "cpu").forward(noise(), TIMES), net(noise(), TIMES)) < 1e-4
    with pytest.raises(convert.ConvertError, match="--norm_num_groups contradicts"):
        convert.to_gguf(net, path, flags=f"{PROCESS} --norm_num_groups 2")
