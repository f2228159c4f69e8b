"""What can be typed."""

import argparse
from importlib.metadata import metadata
from pathlib import Path

_EXAMPLE = 'example: gllvmjax fit data.csv "traits(a, b, c) ~ x + dep(1 | id) + dep(1 | _row)" --report fit.html'
_JSON = "print one JSON object instead of the summary"


def parser() -> argparse.ArgumentParser:
    package = metadata("gllvmjax")
    main = argparse.ArgumentParser(prog="gllvmjax", description=package["Summary"])
    main.add_argument("--version", action="version", version=package["Version"])
    commands = main.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="fit a formula to a file", epilog=_EXAMPLE)
    _add_data(fit, "in quotes; use single quotes if it has `backticks`")
    add = fit.add_argument_group("the model").add_argument
    add("--family", action="append", default=[], help="such as nbinom2; or TRAIT=FAMILY, once for each such trait")
    add("--scale", metavar="FORMULA", help='the log residual SD or dispersion, as in "~ x + (1 | id)"')
    add("--zero", metavar="FORMULA", help="the zero part of a zi_ or hurdle_ family")
    add("--reml", action="store_true", help="restricted maximum likelihood")
    add("--trait", metavar="COLUMN", help="long data: the column that labels the traits")
    add("--unit", metavar="COLUMN", help="the column of individuals")
    add("--unit-obs", metavar="COLUMN", help="the column of occasions within individuals")
    add("--weights", metavar="COLUMN", help="as in lme4")
    add("--integration", choices=("auto", "laplace", "quadrature", "corrected"), help="default: auto")
    add("--context", action="append", default=[], metavar="NAME=FILE", help="a pedigree, Newick tree or matrix")
    add("--column-data", type=_parse_path, metavar="FILE", help="attributes of the traits, such as each species' size")
    _add_outputs(fit).add_argument("--save", type=_parse_path, metavar="FILE", help="for gj.load and gllvmjax show")

    spiral = commands.add_parser("spiral", help="tell who spirals in learning curves")
    _add_data(spiral, '"score ~ trial | person", in quotes')
    add = spiral.add_argument_group("the model").add_argument
    add("--by", action="append", metavar="COLUMN", help="the groups; give it again to cross several columns")
    add("--predictors", metavar="FORMULA", help='of the log-odds of a spiral, as in "~ belief"')
    add("--curve", choices=("linear", "logistic"), help="default: linear")
    add("--errors", help="normal (the default), student or 'student(df=5)'")
    add("--origin", type=_number_or_word, help="the time of a person's start: a number, first or own")
    spiral.add_argument("--json", action="store_true", help=_JSON)

    show = commands.add_parser("show", help="print or report a saved fit")
    show.add_argument("file", type=_parse_path, help="from --save or fit.save()")
    _add_outputs(show)
    return main


def _parse_path(text: str) -> Path:
    """A shell does not expand the tilde in --save=~/name."""
    return Path(text).expanduser()


def _number_or_word(text: str) -> str | float:
    return text if text.isalpha() else float(text)


def _add_data(command: argparse.ArgumentParser, formula: str) -> None:
    command.add_argument("file", type=_parse_path, help="CSV, TSV, Excel, OpenDocument or Parquet")
    command.add_argument("formula", help=formula)
    add = command.add_argument_group("the file, where it is ambiguous").add_argument
    add("--sheet", metavar="NAME", help="the worksheet")
    add("--header", type=int, metavar="LINE", help="the line with the columns' names")
    add("--sep", help="the separator, or 'tab'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="FORMAT", help="of dates or times with several readings, such as %%d/%%m/%%y")
    add("--encoding", default="utf-8", help="such as cp1252 (default: UTF-8)")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="another spelling of a missing value, such as -999",
    )


def _add_outputs(command: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = command.add_argument_group("output")
    group.add_argument("--json", action="store_true", help=_JSON)
    group.add_argument("--report", type=_parse_path, metavar="FILE", help="write an HTML report")
    group.add_argument(
        "--figures", type=_parse_path, metavar="DIRECTORY", help="write the report's figures as PDF files"
    )
    return group
