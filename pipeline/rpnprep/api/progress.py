"""A progress bar that works in a terminal and in a notebook."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rpnprep.api.results import Event, Listener, Progress


@contextmanager
def progress_bar(shown: bool) -> Iterator[Listener]:
    """A bar appears with a step's first `Progress`, and goes with its last."""
    bar: Any = None

    def on_event(event: Event) -> None:
        nonlocal bar
        if not (shown and isinstance(event, Progress)):
            return
        if bar is None:
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(desc=event.step, total=event.total, unit=" images", leave=False))
        bar.update(event.done - bar.n)
        if event.done == event.total:
            stack.close()
            bar = None

    with ExitStack() as stack:
        yield on_event
