#!/usr/bin/env python3
"""Serve a folder to this machine alone, with the headers that let its pages have threads."""

import argparse
import contextlib
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread
from typing import Any

ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}


@contextlib.contextmanager
def serving(folder: Path, port: int = 0, isolated: bool = True) -> Iterator[str]:
    """Gives the folder's address. Port 0 is any free one."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args, directory=folder)

        def end_headers(self) -> None:
            for header in {"Cache-Control": "no-store", **(ISOLATION if isolated else {})}.items():
                self.send_header(*header)
            super().end_headers()

        def log_message(self, *_args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    args = parser.parse_args()
    try:
        with serving(args.folder, args.port) as address, contextlib.suppress(KeyboardInterrupt):
            print(f"Open {address} in a browser. Ctrl-C stops the server.", flush=True)
            Event().wait()
    except (OSError, OverflowError) as error:
        raise SystemExit(
            f"error: port {args.port} cannot be used ({error}); choose another"
        ) from None


if __name__ == "__main__":
    main()
