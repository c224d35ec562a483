"""What the command lines have in common: messages, progress bars and exit statuses."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, TextIO

from convert.plumbing.errors import UsageError, printable

# As guided-diffusion's scripts take them, in any case.
BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    text = "".join(f"{printable(line)}\n" for line in lines)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))


@contextmanager
def progress_bar(quiet: bool, **style: Any) -> Iterator[Callable[[int, int], None]]:
    """Give a callback for (done, total). The bar appears with the first call, so that a refusal
    stands alone, and is drawn less often into a log than on a terminal."""
    if quiet:
        yield lambda _done, _total: None
        return
    from tqdm import tqdm  # only now, since it is slow to import

    with ExitStack() as stack:
        bars: list[tqdm[Any]] = []

        def update(done: int, total: int) -> None:
            if not bars:
                interval = 0.1 if sys.stderr.isatty() else 10
                bar = tqdm(total=total, leave=False, mininterval=interval, miniters=0, **style)
                bars.append(stack.enter_context(bar))
            bars[0].total = total
            is_first_news = bars[0].n == 0 < done
            bars[0].update(done - bars[0].n)
            if is_first_news:  # with the time left
                bars[0].refresh()

        yield update


class _Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def _unwind_on_signals() -> None:
    """Make the signals that end a command raise an exception, so that partial files are removed."""
    names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [
        n for n in map(signal.Signals.__getitem__, names) if signal.getsignal(n) != signal.SIG_IGN
    ]

    def interrupt(number: int, _frame: FrameType | None) -> None:
        for other in numbers:  # a second signal must not cut the clean-up short
            signal.signal(other, signal.SIG_IGN)
        raise _Interrupted(number)

    for number in numbers:
        signal.signal(number, interrupt)


def run_command(command: Callable[[], int], refusals: tuple[type[Exception], ...]) -> int:
    """Run a command to its exit status, with a message in place of a traceback."""
    _unwind_on_signals()
    try:
        status = command()
        sys.stdout.flush()
    except refusals as error:
        say([f"error: {error}"])
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        say(["error: out of memory; free some, or ask for fewer or smaller images"])
        return 1
    except _Interrupted as interruption:
        say(["interrupted"])
        return interruption.exit_status
    except BrokenPipeError:  # as in `--list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
