"""What reading any framework's model takes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rpnprep.errors import UsageError

Keys = dict[str, Any]  # settings by dotted key
Shapes = tuple[tuple[tuple[float, float], ...], ...]  # each level's anchor widths and heights


def require(condition: object, cause: str) -> None:
    if not condition:
        raise UsageError(f"rpnprep cannot reproduce this model: {cause}")


def require_plain(part: Any, kind: type, name: str) -> None:
    """A subclass, or a method that was set on the instance, may compute anything. Our own subclasses pass."""
    own = type(part).__module__.startswith("rpnprep.") and isinstance(part, kind)
    require(
        own or type(part) is kind,
        f"{name} is a {type(part).__name__}, not the framework's own {kind.__name__}",
    )
    replaced = [key for key in vars(part) if callable(getattr(kind, key, None))]
    require(not replaced, f"{name} has its own {', '.join(replaced)}")


def centred_shapes(base_anchors: Iterable[Any]) -> Shapes:
    """From an (A, 4) tensor for each level."""
    levels = [level.tolist() for level in base_anchors]
    centred = all((x1, y1) == (-x2, -y2) for level in levels for x1, y1, x2, y2 in level)
    require(centred, "its anchors are not centred on their cell's corner")
    return tuple(tuple((2 * x2, 2 * y2) for _, _, x2, y2 in level) for level in levels)


def sampling(section: str, size: int, fg_fraction: float) -> Keys:
    """The frameworks round the foreground's quota down, with no margin."""
    return {f"{section}.batch_size": size, f"{section}.fg_fraction": int(size * fg_fraction) / size}


def limits(mode: str, pre_nms: int, post_nms: int) -> Keys:
    require(pre_nms and post_nms > 0, "its RPN keeps no proposals")
    return {f"proposals.{mode}_pre_nms": pre_nms, f"proposals.{mode}_post_nms": post_nms}


def just_above(side: float) -> float:
    """The `proposals.min_size` that keeps the sides which are strictly longer."""
    return float(np.nextafter(np.float32(side), np.float32(np.inf))) if side else 0


def pixel_settings(channels: str, mean: Iterable[float], std: Iterable[float]) -> Keys:
    """For values of 0 to 255. Nine digits hold a float32."""
    mean, std = (tuple(float(f"{each:.9g}") for each in values) for values in (mean, std))
    require(len(mean) == len(std) == 3, "its pictures do not have three channels")
    return {"rpn.channels": channels, "rpn.mean": mean, "rpn.std": std}
