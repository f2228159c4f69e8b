"""Run a command. A mistake is printed without a traceback, and the exit status is 2."""

import io
import sys
from argparse import Namespace
from pathlib import Path

import gllvmjax
from gllvmjax.atomic import require_writable
from gllvmjax.notifications import capture_warnings
from gllvmjax_cli import inputs, outputs


def run(options: Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the console may be unable to encode a label
    try:
        # The health section of the output repeats every warning.
        with capture_warnings():
            _check_targets(options)
            _COMMANDS[options.command](options)
    except BrokenPipeError:  # as under `| head`
        sys.stdout = None
    except (ValueError, OSError, ImportError) as error:
        print(f"gllvmjax: {error}", file=sys.stderr)
        return 2
    return 0


def _check_targets(options: Namespace) -> None:
    """Refuse unusable output paths before a fit that may take minutes."""
    input_paths = [options.file, getattr(options, "column_data", None), *inputs.context_files(options).values()]
    used_paths = [path for path in input_paths if path]
    targets = [(name, path) for name in ("save", "report") if (path := getattr(options, name, None))]
    if output_directory := getattr(options, "figures", None):
        if output_directory.is_dir():
            targets += [("figures", path) for path in output_directory.glob(outputs.FIGURE_PATTERN)]
        elif output_directory.exists():
            raise ValueError(f"--figures takes a directory, and {output_directory} is a file.")
        else:
            targets.append(("figures", output_directory))
    for name, path in targets:
        if any(_is_same_file(path, other) for other in used_paths):
            raise ValueError(f"--{name} would overwrite {path}, which this command also uses. Choose another name.")
        require_writable(path)
        used_paths.append(path)


def _is_same_file(first: Path, second: Path) -> bool:
    """`samefile` also recognises hard links, and names that differ by case on a case-insensitive file system."""
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def _fit(options: Namespace) -> None:
    fit = gllvmjax.fit(**inputs.fit_arguments(options))
    if options.save:
        fit.save(options.save)
    _present(fit, options)


def _spiral(options: Namespace) -> None:
    fit = gllvmjax.spiral(**inputs.spiral_arguments(options))
    print(outputs.as_json(outputs.spiral_summary(fit, bool(options.predictors))) if options.json else fit, flush=True)


def _show(options: Namespace) -> None:
    with capture_warnings() as messages:
        fit = gllvmjax.load(options.file)
    for message in messages:
        print(f"gllvmjax: {message}", file=sys.stderr)
    _present(fit, options)


def _present(fit: gllvmjax.Fit, options: Namespace) -> None:
    """Files first, so that they are written even if nobody reads the rest."""
    if options.report:
        fit.report(options.report, title=options.file.name)
    if options.figures:
        outputs.write_figures(fit, options.figures)
    print(outputs.as_json(outputs.fit_summary(fit)) if options.json else fit, flush=True)


_COMMANDS = {"fit": _fit, "spiral": _spiral, "show": _show}
