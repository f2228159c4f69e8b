"""Settings of the search for the optimum. The defaults are meant to serve."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

from gllvmjax.limits import DEFAULT_MEMORY_GB

_CHOICES = {"optimizer": ("auto", "BFGS", "L-BFGS-B"), "start": ("auto", "indep")}


@dataclass(frozen=True)
class Control:
    """How a model is optimised.

    Attributes:
        optimizer: "BFGS", "L-BFGS-B", or "auto" for BFGS unless there are many parameters.
        start: "auto" starts from moment estimates; "indep" first fits the model without covariances.
        n_starts: How many starts to try. By default one, and more where the optimum is in doubt.
        seed: Seeds the starts when `n_starts` is given. The default starts do not depend on it.
        progress: Show a progress bar during long work.
        max_iter: The most iterations from one start.
        max_memory_gb: Models that are estimated to need more are refused.
    """

    optimizer: str = "auto"
    start: str = "auto"
    n_starts: int | None = None
    seed: int = 0
    progress: bool = True
    max_iter: int = 5000
    max_memory_gb: float = DEFAULT_MEMORY_GB

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        require_count("max_iter", self.max_iter)
        require_count("seed", self.seed, least=0)
        require_choice("progress", self.progress, (True, False))
        require_memory_limit(self.max_memory_gb)
        if self.n_starts is not None:
            require_count("n_starts", self.n_starts)


def control_or_default(given: object) -> Control:
    if given is not None and not isinstance(given, Control):
        raise ValueError(f"control is a gj.Control(...), not a {type(given).__name__}.")
    return given or Control()


def shows_progress(control: Control, asked: bool | None) -> bool:
    """A call's own `progress` outranks the fit's."""
    return control.progress if asked is None else asked


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_memory_limit(value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise ValueError(f"max_memory_gb must be a number of gigabytes above 0, not {value!r}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_known_options(options: Iterable[str], known: Collection[str]) -> None:
    """Keyword arguments are passed on to internal functions, whose own error would name those."""
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"There is no option {unknown[0]!r}. The further options are {', '.join(known)}.")


def require_context(context: object) -> None:
    if context is not None and not isinstance(context, Mapping):
        raise TypeError(
            f"context is a dict of names and values, as in {{'ped': table}}, not a {type(context).__name__}."
        )
