"""The packed module, as a user of Node installs it."""

import json
import re

import numpy as np
import pytest

from runtime_bridge import Classifier, Model
from runtime_bridge.files.pictures import from_pixels, to_nearest_pixels, to_pixels
from tests.support import cases, synthetic
from tests.support.cases import DATA, PASS_TOLERANCE, PIXELS, ROOT
from tests.support.commands import succeeds
from tests.support.synthetic import Coder, Design
from tests.support.web import BUILD, assert_alike

pytestmark = pytest.mark.web

PRELUDE = """
import assert from "node:assert/strict";
import { openAsBlob, readFileSync } from "node:fs";
import { AdmError, load } from "adm-gguf";
const given = JSON.parse(readFileSync(0));
const open = (options) => load(readFileSync(given.path), options);
const bytes = (rows) => ({
  height: rows.length, width: rows[0].length, data: Uint8Array.from(rows.flat(2)),
});
const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
const give = (value) => console.log(JSON.stringify(value, plain));
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    packed = succeeds(["npm", "pack", "--silent", BUILD / "package"], cwd=folder).stdout.strip()
    succeeds(["npm", "install", "--offline", "--no-audit", f"./{packed}"], cwd=folder)
    return folder


@pytest.fixture
def node(project):
    """Runs a script, which sees the keywords as `given`. Few close their model, yet all must end."""

    def run(script, path, **given):
        (project / "script.js").write_text(PRELUDE + script)
        given = json.dumps({"path": str(path), **given}, default=np.ndarray.tolist)
        done = succeeds(["node", "script.js"], cwd=project, input=given, timeout=120)
        assert done.stderr == ""
        return json.loads(done.stdout or "null")

    return run


@pytest.fixture(scope="module")
def digits(converted):
    return converted("digits16_diffusion", "f16")


def pixels(pictures):
    return np.array([np.reshape(p["data"], (p["height"], p["width"], 4)) for p in pictures])


def test_the_whole_package_is_at_most_a_megabyte(project):
    (packed,) = project.glob("*.tgz")
    assert packed.stat().st_size <= 1e6


def test_a_seed_gives_the_native_picture_on_any_number_of_threads(node, digits):
    script = """
    const runs = [];
    for (const threads of [1, 2, 5]) {
      const model = await open({ threads });
      assert.equal(model.info.threads, threads);
      assert.equal(model.info.precision, "fast");
      runs.push(await model.sample({ seed: 2n ** 63n, num_samples: 2 }));
    }
    give(runs);"""
    one, *others = node(script, digits)
    assert_alike(pixels(one), to_pixels(Model(digits, "cpu").sample(2, seed=2**63)))
    assert others == [one, one]


@pytest.mark.parametrize("kind", PASS_TOLERANCE)
def test_a_pass_is_guided_diffusions(node, converted, kind):
    reference = cases.reference("updown_class_cond")
    script = """
    const [count, , height, width] = given.shape;
    const x = { count, height, width, data: Float32Array.from(given.x.flat(3)) };
    give(await (await open()).forward(x, given.t, { labels: given.y }));"""
    inputs = {name: reference[name] for name in "xty"}
    out = node(script, converted("updown_class_cond", kind), shape=reference["x"].shape, **inputs)
    out = np.reshape(out, reference["out"].shape)
    assert cases.relative_error(out, reference["out"]) < PASS_TOLERANCE[kind]


def test_each_restoration_is_the_native_one(node, digits):
    mask = np.zeros(PIXELS.shape[:2], np.uint8)
    mask[3:9, 5:15] = 255
    tasks = {
        "inpaint": {"mask": mask},
        "upscale": {"factor": 2},
        "colorize": {},
        "edit": {"strength": 0.3},
        "deblur": {"blur": 1.0},
        "denoise": {"noise_level": 0.1},
    }
    script = """
    const [model, made] = [await open(), []];
    given.tasks.inpaint.mask = bytes(given.tasks.inpaint.mask);
    for (const [task, options] of Object.entries(given.tasks)) {
      made.push(await model.restore(task, bytes(given.image), { steps: 3, seed: 4, ...options }));
    }
    give(made);"""
    made, native = node(script, digits, tasks=tasks, image=PIXELS), Model(digits, "cpu")
    for (task, options), pictures in zip(tasks.items(), made, strict=True):
        expected = native.restore(task, from_pixels(PIXELS)[None], steps=3, seed=4, **options)
        assert_alike(pixels(pictures), to_nearest_pixels(expected))
    np.testing.assert_array_equal(pixels(made[0])[0, mask == 0, :3], PIXELS[mask == 0])


def test_a_classifier_guides(node, digits, converted):
    guide = converted("digits16_classifier")
    script = """
    const model = await open({ classifier: await openAsBlob(given.guide), precision: "exact" });
    give(await model.sample({ labels: 7, steps: 5 }));"""
    made = node(script, digits, guide=str(guide))
    native = Model(digits, "cpu", precision="exact")
    expected = native.sample(classifier=Classifier(guide, "cpu"), labels=[7], steps=5)
    assert_alike(pixels(made), to_pixels(expected))
    assert made[0]["label"] == 7


def test_a_grey_model_an_upsampler_and_a_latent_model(node, converted, tmp_path):
    coders = [Coder("decoder", inputs=4)]
    design = Design(height=4, width=4, image_channels=4, coders=coders)
    script = """
    const low_res = given.small && bytes(given.small);
    give(await (await open()).sample({ steps: 2, low_res, onPreview() {} }));"""
    for path, small in (
        (converted("grey"), None),
        (converted("upsampler"), PIXELS[:8, :8]),
        (synthetic.write(design, tmp_path / "latent.gguf"), None),
    ):
        low_res = None if small is None else from_pixels(small)[None]
        expected = to_pixels(Model(path, "cpu").sample(steps=2, low_res=low_res))
        assert_alike(pixels(node(script, path, small=small)), expected)


def test_progress_previews_cancelling_and_closing(node, digits):
    script = """
    const [model, seen, previews] = [await open(), [], []];
    const options = { steps: 4, sampler: "ddim" };
    const whole = await model.sample({
      ...options,
      onProgress: (done, total) => seen.push(done / total),
      onPreview: ([picture]) => previews.push(picture),
    });
    assert.deepEqual([...new Set(seen)].filter(Boolean), [0.25, 0.5, 0.75, 1]);
    assert.equal(previews.length, 4);
    assert.ok(previews[3].data.every((value, i) => Math.abs(value - whole[0].data[i]) <= 1));

    const endless = { steps: 1000, num_samples: 1000 };
    const stop = new AbortController();
    const stopped = model.sample({ ...endless, signal: stop.signal, onProgress: () => stop.abort() });
    const next = model.sample(options);
    await assert.rejects(stopped, { name: "AbortError" });
    assert.deepEqual(await next, whole);
    await assert.rejects(model.sample({ signal: stop.signal }), { name: "AbortError" });
    await assert.rejects(open({ signal: stop.signal }), { name: "AbortError" });
    await assert.rejects(model.sample({ ...endless, onProgress: () => null.x }), TypeError);
    await assert.rejects(model.sample({ ...endless, onProgress: () => model.close() }), /closed/);
    await assert.rejects(model.sample(), /closed/);"""
    node(script, digits)


def test_bad_input_is_explained_and_leaves_the_model_usable(node, digits):
    script = """
    const model = await open();
    const image = (side, depth) => ({ width: side, height: side, data: new Uint8Array(side * side * depth) });
    for (const [call, code, message] of [
      [() => load("model.gguf"), "argument", /bytes, or a Blob/],
      [() => load(new Uint8Array()), "file", /the model is empty/],
      [() => load(new File(["text"], "a.txt")), "file", /^a.txt: not a GGUF file/],
      [() => load(readFileSync(given.old)), "old_format", /adm convert/],
      [() => open({ threads: 0 }), "argument", /threads is 0/],
      [() => open({ thread: 1 }), "argument", /no option thread/],
      [() => open({ precision: "half" }), "argument", /use exact or fast/],
      [() => model.sample({ numSamples: 2 }), "argument", /no option numSamples/],
      [() => model.sample({ callback: 8 }), "argument", /no option callback/],
      [() => model.sample({ steps: "3" }), "argument", /steps must be a finite number/],
      [() => model.sample({ steps: 2.5 }), "argument", /steps must be a whole number/],
      [() => model.sample({ seed: -1 }), "argument", /seed must be/],
      [() => model.sample({ seed: 2 ** 53 }), "argument", /BigInt/],
      [() => model.sample({ sampler: "none" }), "argument", /ddpm/],
      [() => model.sample({ labels: [1, 2] }), "argument", /one for each image/],
      [() => model.sample({ labels: 1 }), "argument", /unconditional/],
      [() => model.restore("sharpen", image(8, 3)), "argument", /one of .*inpaint/],
      [() => model.restore("edit", image(8, 3), { onPreview() {} }), "argument", /onPreview/],
      [() => model.restore("edit"), "argument", /needs the image/],
      [() => model.restore("edit", [1, 2]), "argument", /width, height, data/],
      [() => model.restore("edit", { ...image(8, 3), width: 7 }), "argument", /as long as/],
      [() => model.restore("edit", image(8, 5)), "argument", /5 values/],
      [() => model.restore("inpaint", image(8, 3), { mask: image(8, 4) }), "argument", /one value/],
      // Each of these sizes would wrap around in 32 bits.
      [() => model.sample({ num_samples: 2 ** 24 }), "memory", /fewer/],
      [() => model.sample({ num_samples: 2 ** 17, batch_size: 2 ** 17 }), "memory", /smaller batch/],
    ]) {
      await assert.rejects(call, { name: "AdmError", code, message });
    }
    assert.equal((await model.sample({ steps: 1 })).length, 1);"""
    node(script, digits, old=str(DATA / "format_2/tiny.gguf"))


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_is_noticed(node, tmp_path, value):
    def spoiled(name, shape, kind):
        values = synthetic.stored(name, shape, kind)
        if values.dtype == np.float16:
            values.flat[0] = value
        return values

    path = synthetic.write(Design(types=("F16",)), tmp_path / "a.gguf", contents=spoiled)
    node("await assert.rejects((await open()).sample({ steps: 1 }), /NaN or inf/);", path)


def test_the_types_have_every_option_and_fit_the_manuals_example(project):
    table = (ROOT / "cpp/src/api/options.cpp").read_text()
    options = set(re.findall(r'ADM_FIELD\((\w+)\), "(?!pointer|model)', table))
    declared = set(re.findall(r"(\w+)\??: ", (BUILD / "package/index.d.ts").read_text()))
    assert "steps" in options
    assert options <= declared
    (example,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/web.md").read_text(), re.DOTALL)
    wrong = "// @ts-expect-error\nmodel.sample({ steps: 'many' });"
    (project / "use.ts").write_text(f"declare const canvas: HTMLCanvasElement;\n{example}\n{wrong}")
    tsc = [BUILD / "tools/node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext"]
    succeeds(tsc, "use.ts", cwd=project)
