"""The command line. It stands beside the library, so that --help and a mistyped option need not wait for JAX."""

import signal
import sys
from collections.abc import Sequence

from gllvmjax_cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    # SIGTERM raises SystemExit, so that a temporary file is removed as it is after any other exception.
    original_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from gllvmjax_cli.commands import run

        return run(options)
    except KeyboardInterrupt:
        print("gllvmjax: stopped.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, original_handler)
