import shutil
import sys

import pytest

from tests.support.commands import (
    ENVIRONMENT,
    LONG_RUN,
    contents,
    program,
    refusal,
    run,
    start,
    succeeds,
    wait_until,
)


def killed_run(model, target, journal, *options, awaited="1-2.npz"):
    with start(LONG_RUN, model, "-o", target, "--batch-size", 1, *options) as process:
        wait_until((journal / awaited).exists, process)
        process.kill()
        process.communicate()


def test_a_killed_run_carries_on_to_the_same_file(tmp_path, converted):
    model, target = converted("updown_class_cond"), tmp_path / "samples.npz"
    succeeds(LONG_RUN, model, "-o", tmp_path / "whole.npz")
    killed_run(model, target, journal := tmp_path / "samples.npz.unfinished")
    assert not target.exists()

    before = contents(journal)
    assert "another seed" in refusal(LONG_RUN, model, "-o", target, "--seed", 1)
    assert "another sampler" in refusal(LONG_RUN, model, "-o", target, "--sampler", "ddpm")
    assert "another kernels" in refusal(LONG_RUN, model, "-o", target, "--kernels", "portable")
    other = shutil.copy(converted("updown_class_cond", "f16"), tmp_path / model.name)
    assert "another model" in refusal(LONG_RUN, other, "-o", target)
    assert contents(journal) == before

    assert "carrying on after" in succeeds(LONG_RUN, model, "-o", target, "--batch-size", 7).stderr
    assert target.read_bytes() == (tmp_path / "whole.npz").read_bytes()
    assert not journal.exists()


def test_two_runs_that_start_together_are_not_mixed(tmp_path, converted):
    model, target = converted("digits16_diffusion"), tmp_path / "samples.npz"
    killed_run(model, tmp_path / "first.npz", first := tmp_path / "first.npz.unfinished")
    journal = tmp_path / "samples.npz.unfinished"
    overtaken = (  # the first run's batches appear while the second makes its own first one
        "import shutil, sys; from runtime_bridge import cli; "
        "from runtime_bridge.commands.sample import Run; sample = Run.sample; "
        f"appear = lambda: shutil.copytree({str(first)!r}, {str(journal)!r}, dirs_exist_ok=True); "
        "Run.sample = lambda *given: appear() and sample(*given); sys.exit(cli.main())"
    )
    second = [sys.executable, "-c", overtaken, *LONG_RUN[3:], "--batch-size", 1, "--seed", 100]
    assert "another seed" in refusal(second, model, "-o", target)
    assert contents(journal) == contents(first)


def test_a_batch_of_another_run_is_not_joined(tmp_path, converted):
    model, target = converted("digits16_diffusion"), tmp_path / "samples.npz"
    killed_run(model, target, journal := tmp_path / "samples.npz.unfinished")
    killed_run(model, tmp_path / "b.npz", other := tmp_path / "b.npz.unfinished", "--seed", 100)
    shutil.copy(other / "0-1.npz", journal)
    assert "0-1.npz: the batch" in refusal(LONG_RUN, model, "-o", target)
    (journal / "0-1.npz").unlink()
    succeeds(LONG_RUN, model, "-o", target)
    succeeds(LONG_RUN, model, "-o", tmp_path / "whole.npz")
    assert target.read_bytes() == (tmp_path / "whole.npz").read_bytes()


def test_a_folder_carries_on_too(tmp_path, converted):
    model = converted("digits16_diffusion")
    succeeds(LONG_RUN, model, "-o", tmp_path / "whole")
    killed_run(model, tmp_path / "parts", tmp_path / "parts", awaited="seed_000001.png")
    (tmp_path / "parts/seed_000000.png").unlink()  # it must be made again
    assert "carrying on after" in succeeds(LONG_RUN, model, "-o", tmp_path / "parts").stderr
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_a_kill_while_the_batches_are_joined_leaves_no_stray_file(tmp_path, converted):
    model, target = converted("digits16_diffusion"), tmp_path / "samples.npz"
    dying = (
        "import os; from runtime_bridge import cli; from runtime_bridge.files import outputs; "
        "outputs.write_archive = lambda *_: os.kill(os.getpid(), 9); cli.main()"
    )
    assert run([sys.executable, "-c", dying], *LONG_RUN[3:], model, "-o", target).returncode == -9
    assert "after 40 of 40" in succeeds(LONG_RUN, model, "-o", target).stderr
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("gone", ["0-1.npz", "*.npz", "settings.json", "*"])
def test_a_journal_that_is_half_removed_is_no_obstacle(tmp_path, converted, gone):
    model, target = converted("digits16_diffusion"), tmp_path / "samples.npz"
    killed_run(model, target, journal := tmp_path / "samples.npz.unfinished")
    for path in journal.glob(gone):
        path.unlink()
    succeeds(LONG_RUN, model, "-o", target)
    assert list(tmp_path.iterdir()) == [target]


def test_overwrite_starts_afresh_over_another_run(tmp_path, converted):
    model, target = converted("digits16_diffusion"), tmp_path / "samples.npz"
    killed_run(model, target, tmp_path / "samples.npz.unfinished", "--seed", 100)
    succeeds(LONG_RUN, model, "-o", target, "--overwrite")
    succeeds(LONG_RUN, model, "-o", tmp_path / "whole.npz")
    assert target.read_bytes() == (tmp_path / "whole.npz").read_bytes()


def test_a_folder_of_the_journals_name_is_not_taken_over(tmp_path, converted):
    (tmp_path / "a.npz.unfinished").mkdir()
    (tmp_path / "a.npz.unfinished/notes.txt").write_text("mine")
    assert "move the folder away" in refusal(
        LONG_RUN, converted("digits16_diffusion"), "-o", tmp_path / "a.npz"
    )
    assert contents(tmp_path / "a.npz.unfinished") == {"notes.txt": b"mine"}


@pytest.mark.parametrize("runner", ["python", "adm-run"])
def test_several_ranks_without_mpi4py_are_refused(tmp_path, converted, runner):
    hidden = (
        "import sys; sys.modules['mpi4py'] = None; from runtime_bridge.cli import main; "
        "sys.exit(main())"
    )
    command = [sys.executable, "-c", hidden, "sample"] if runner == "python" else program("adm-run")
    message = refusal(
        command,
        converted("digits16_diffusion"),
        "-o",
        tmp_path / "a.png",
        env=ENVIRONMENT | {"PMI_SIZE": "2"},
    )
    assert "the same work" in message
