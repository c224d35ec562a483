"""Generated training scripts: bash runs each, and we must find the same flags, or refuse.

ADM_SCRIPT_CASES sets how many of each kind there are.
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from convert import ConvertError
from convert.settings.files.flag_files import read_flag_files
from convert.settings.values import values_of

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("bash"), reason="needs a recent bash"
)

CASES = int(os.environ.get("ADM_SCRIPT_CASES", "100"))
FLAGS = ("image_size", "num_heads", "diffusion_steps", "norm_num_groups")
# Each <part> is replaced by one of its forms. N and M hold numbers, F and G flags, and A an array.
PLAIN = {
    "n": ["N", "M"],
    "f": ["F", "G"],
    "_": [" ", " ", " ", "  ", "\t", " \\\n  ", " \\\n", "\\\n "],
    "end": ["\n", "\n", "\n\n", "; ", " # it's <pair0>\n", "\n# set N=3 \\\n", " \n"],
    "bare": [
        *("<int>", "<int>", "$<n>", "${<n>}", "${U:-<bare>}", "${<n>:-<int>}", "${E:-<int>}"),
        *("${U-<int>}", "${E-7}<int>", "${1:-<int>}"),
    ],
    "quoted0": ['"<int>"', "'<int>'"],
    "number": [
        "<bare>",
        "<bare>",
        '"<bare>"',
        "<quoted0>",
        "$E<quoted0>",
        "1\\\n<digit>",
        '${U:-"<int>"}',
    ],
    "pair0": ["--<flag> <int>"],
    "inner": ["--<flag><_><bare>", "--<flag>=<bare>", "$<f>", "<inner><_><inner>", "--lr 1e-4"],
    "path": ["/a/b", "$HOME/$N/$M-x.log", '"my data/$N"', "~/größe", "a#b", "$(date +%F_%M)", "''"],
    "argument": [
        *("--<flag><_><number>", "--<flag>=<number>", "$<f>", "${<f>}", '"${A[@]}"'),
        *("$E", '"$@"', '--data_dir "$D"', "${U:-<pair0>}", "<argument><_><argument>"),
        '--log_dir "not <pair0>"',
    ],
    "elements": ["<argument>", "<argument>\n  <elements>", "\n  # <pair0>\n  <elements> # (a)\n"],
    "scalar": [
        *("<n>=<number>", '<f>="<inner>"', "<f>='<pair0>'", '<f>+=" <inner>"', "D=<path>"),
        *('<f>="<inner>\n  <inner>"', '<f>="<inner> "\\\n"<inner>"', "<f>=", "<f>=$<f>"),
    ],
    "assignment": [
        *(
            "<scalar>",
            "<scalar>",
            "export <scalar>",
            "<scalar> <scalar>",
            "<scalar> && <scalar>",
            "A=(<elements>)",
        ),
        *("A+=(<elements>)", "export <n>=<number> <n>=<number>", "declare -a A=(<elements>)"),
    ],
    "setup": [
        *("#SBATCH --gres=gpu:1 <pair0>\n:", "module load cuda/11.8", "conda activate adm"),
        *("source ~/.bashrc", "source venv/bin/activate", 'eval "$(conda shell.bash hook)"'),
        *('cd "$(dirname "$0")"', "cd . || exit 1", "mkdir -p logs", "set -o pipefail", "export N"),
        *('echo "set N=3, $F"', "echo $F | tee flags.txt", "nvidia-smi", "ls | sort | wc -l"),
        *("N=3 hostname", "unset DISPLAY", "pip install -e .", ": '\nN=3\n'", "ulimit -c 0"),
        *("if [ ! -d logs ]; then mkdir logs; fi", "python prepare.py --data_dir $D"),
        "export PYTHONPATH=$PYTHONPATH:$(pwd)",
    ],
    "statement": ["<assignment>", "<assignment>", "<setup>"],
    "statements": ["<statement><end>", "<statement><end><statements>", "<statements><statement>\n"],
    "launcher": [
        *("python", "python -u", "mpiexec -n $GPUS python", "srun python", "nohup python"),
        *(
            "torchrun --nproc_per_node=2",
            "N=3 OPENAI_LOGDIR=<path> python",
            "cd . && date && python",
        ),
        *("time python", "${PYTHON:-python}"),
    ],
    "output": ["", "", " > log 2>&1", " 2>&1 | tee -a log", " &> log &", " <_>| grep a | tee log"],
    "train": [
        "<launcher><_>scripts/image_train.py --image_size 8<_><argument><_><argument><output>"
    ],
    "after": [
        *("", "<statements>", "python image_sample.py <argument>\n"),
        "for i in 1 2; do python image_sample.py $F; done\n",
    ],
    "script": ["<statements><statements><train>\n<after>"],
}
WRAPPED = [
    *("if true; then <>; fi", "if false; then <>\nfi", '[ -n "$U" ] && <>', "false || <>"),
    *("true || <>", "cd nowhere && <>", "( <> )", "{ <>; }", "<> | cat", "<> &\nwait", "! <>"),
    *("f() { <>; }\nN=5; f", "function g { <>; }", "for N in 4 5; do <>; done", "time <>"),
    *("cat <<END\n<>\nEND\n:", "bash <<END\n<>\nEND\n:", "case a in b) <>;; esac", "X=$(<>)"),
    *("echo `<>`", "while false; do <>; done", "<> > log", "command <>", "# <>\n:", "echo <>"),
]
AWKWARD = PLAIN | {
    "argument": [*PLAIN["argument"], "${A[*]}", "$A"],
    "end": [*PLAIN["end"], "\n\\\n"],
    "_": PLAIN["_"] * 8 + [" \\ \n", " \\\n# a \\\n", " \\\n\n", " `# a` ", "\\\n", " > log "],
    "number": PLAIN["number"] * 3
    + ["$((N+1))", "${N/1/2}", "${#N}", "${U:=<int>}", "$'12'", "$(echo 5)", "${A[1]}", "\\1\\2"]
    + ["${N:+<int>}", '$"12"', "{3,4}", "\"${U:-'3'}\"", "$11", "1$E'2'"],
    "odd": [
        *("unset <f>", "read N <<< 9", "((N++))", "let N=6", "printf -v N 7", "eval N=8", "exit"),
        *(
            "source site.sh",
            ". ./site.sh",
            "set -- 9",
            "declare -n M=N",
            "readonly N",
            'python() { command python "$@" $G; }',
            "IFS=,",
        ),
        *("A[1]=9", "A=([1]=9 [0]=--num_heads)", "A=--num_heads", ': "${U:=9}"', "N = 9", "N=9 $E"),
        *("declare -i N", "local N=9", "trap 'N=9' DEBUG", "echo $((N=9))", "h() { . site.sh; }"),
        *("export <scalar> <scalar>", "h", "echo >${U=9}", "<train>\n:"),
    ],
    "statement": [*PLAIN["statement"] * 2, "<odd>", "<odd>", "<wrapped>", "<wrapped>"],
    "wrapped": [form.replace("<>", "<statement>") for form in WRAPPED],
    "script": PLAIN["script"] * len(WRAPPED) * 4
    + [f"<statements>{form.replace('<>', '<train>')}\n" for form in WRAPPED],
}
START = "#!/bin/bash\nN=2\nM=3\nE=\nD=d\nF='--num_heads 2'\nG=\nA=(--num_heads 3)\n"
RECORDER = """#!/bin/sh
while [ $# -gt 0 ]; do
    [ "$1" = scripts/image_train.py ] && shift && printf '%s\\0' "$@" END >>"$HOME/calls" && break
    shift
done
exit 0
"""


def generate(forms, rng):
    def fill(text):
        return re.sub(r"<(\w+)>", lambda part: fill(rng.choice(forms[part[1]])), text)

    forms = forms | {"flag": FLAGS, "digit": "0123456789", "int": [*map(str, range(2, 60))]}
    return START + fill("<script>")


@pytest.fixture
def folder(tmp_path):
    for name in ("python", "mpiexec", "srun", "torchrun", "pip", "conda", "module", "nvidia-smi"):
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "site.sh").write_text("N=61 U=62\n")
    return tmp_path


def trainings(script):
    """The flags of each training that bash starts, where Python would accept them."""
    folder = script.parent
    (calls := folder / "calls").write_text("")
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": str(folder)}
    command = ["bash", "-c", 'bash "$0" 3>&1', script]  # the pipe outlives background jobs
    subprocess.run(
        command, cwd=folder, env=environment, input=b"", capture_output=True, check=False
    )
    parser = argparse.ArgumentParser(exit_on_error=False)
    for flag in FLAGS:
        parser.add_argument(f"--{flag}", type=int, default=argparse.SUPPRESS)
    for call in calls.read_text().split("END\0")[:-1]:
        with contextlib.suppress(argparse.ArgumentError):
            yield vars(parser.parse_known_args(call.split("\0")[:-1])[0])


def ours(script):
    return values_of(read_flag_files([script], {}))


def test_plain_scripts_are_read_as_bash_reads_them(folder):
    for seed in range(CASES):
        (script := folder / "train.sh").write_text(text := generate(PLAIN, random.Random(seed)))
        try:
            found = ours(script)
        except ConvertError as error:
            found = error.message
        assert [found] == [*trainings(script)], text


def test_awkward_scripts_are_read_as_bash_reads_them_or_refused(folder):
    compared = 0
    for seed in range(CASES):
        (script := folder / "train.sh").write_text(text := generate(AWKWARD, random.Random(seed)))
        try:
            found = ours(script)
        except ConvertError:
            continue
        for flags in trainings(script):
            assert found == flags, text
            compared += 1
    assert compared > CASES / 10
