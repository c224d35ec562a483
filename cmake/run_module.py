"""python run_module.py FOLDER MODULE ARGUMENT...

Like `python -m`, but FOLDER comes first on the path, where a project's own convert.py cannot shadow
it, and the user's PYTHONPATH still holds.
"""

import runpy
import sys

folder, module = sys.argv[1:3]
del sys.argv[1:3]
sys.path.insert(0, folder)
try:
    runpy.run_module(module, run_name="__main__")
except ModuleNotFoundError as error:
    sys.exit(
        f"error: {sys.executable} lacks {error.name}; install the dependencies in adm-gguf's "
        "pyproject.toml, or configure with -DPython_EXECUTABLE=<a Python that has adm-gguf>"
    )
