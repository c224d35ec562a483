import sys

from convert.cli import main

sys.exit(main("python -m convert"))
