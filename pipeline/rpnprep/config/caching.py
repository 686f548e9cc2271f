"""Remember what is derived from a job."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def per_job(most: int) -> Callable[[Function], Function]:
    """Cache up to `most` results of a function of a job and further hashable, positional arguments.

    A job counts by identity, since hashing all its settings would cost more than most of these functions.
    """

    def decorate(function: Function) -> Function:
        results: dict[tuple[Any, ...], tuple[Any, Any]] = {}

        @wraps(function)
        def cached(job: Any, *arguments: Any) -> Any:
            key = id(job), arguments
            if (entry := results.get(key)) is None:
                if len(results) >= most:
                    results.clear()
                entry = results[key] = function(job, *arguments), job  # held, so that its id is not reused
            return entry[0]

        return cast(Function, cached)

    return decorate
