"""Stated limits on a formula and on a model's memory."""

from gllvmjax.errors import DataError

MAX_FORMULA_LENGTH = 200_000  # characters
MAX_NESTING = 40  # brackets, calls and signs inside one another
MAX_TERMS = 2_000  # after `*`, `^` and `/` are expanded
MAX_TIERS = 50
MAX_INTERACTING = 12  # variables in one term
MAX_INTERACTING_FACTORS = 7
MAX_POLY_DEGREE = 30
MAX_CATEGORIES = 30  # of an ordinal trait
MAX_GENERATIONS = 2_000  # of a pedigree
MAX_NEWICK_LENGTH = 50_000_000  # characters
MAX_DECOMPOSED = 1200  # parameters: beyond this, a Hessian's eigenvectors take seconds
DEFAULT_MEMORY_GB = 8.0


def require_memory(numbers: float, limit_gb: float, what: str, advice: str) -> None:
    """Refuse, before allocating, work that holds this many 8-byte numbers at once."""
    needed_gb = numbers * 8 / 1e9
    if needed_gb > limit_gb:
        raise DataError(
            f"{what} would need about {needed_gb:,.1f} GB of memory, and the limit is {limit_gb:g} GB. "
            f"{advice} On a larger machine, raise Control(max_memory_gb=...)."
        )
