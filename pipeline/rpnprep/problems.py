"""One row of the `problems` table."""

from typing import Literal, NamedTuple

Action = Literal["note", "repair", "rejection"]


class Problem(NamedTuple):
    image_id: str
    file: str  # relative to the data or maps folder, so that moving those changes nothing
    stage: str  # the table that was being made: images, anchor_targets or proposals
    kind: str  # a short snake_case name to group by
    action: Action
    detail: str
    flipped: bool | None = None  # the variant, if only one is affected
    short_side: int | None = None
