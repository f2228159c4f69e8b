"""Progress bars. They appear in a terminal or a notebook, and never in a redirected stream."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 3


def create_progress_bar(label: str, is_enabled: bool, **options: Any) -> Any:
    """`options` are tqdm's. With disable=None, tqdm draws only on a terminal or in a notebook."""
    from tqdm.auto import tqdm  # deferred: most fits finish before a bar is due

    return tqdm(desc=label, disable=None if is_enabled else True, **options)


def with_progress(items: Collection[Item], label: str, shown: bool) -> Iterable[Item]:
    if not shown or len(items) < 2:
        return items
    return create_progress_bar(label, shown, iterable=items, delay=QUIET_SECONDS, leave=False)
