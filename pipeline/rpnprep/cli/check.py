"""`rpnprep check`"""

from collections import Counter
from typing import TYPE_CHECKING

from typer import Exit

from rpnprep.cli import options
from rpnprep.cli.console import emit, progress, say
from rpnprep.cli.problems import show_problems
from rpnprep.problems import ProblemTally
from rpnprep.wording import counted

if TYPE_CHECKING:
    import pyarrow as pa

SIZES = {"small": "under 32 x 32", "medium": "up to 96 x 96", "large": "larger"}  # COCO's, in original pixels
NOTES_LISTED = 5


def check(
    job: options.JobName,
    data: options.Data = None,
    split: options.Split = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """List every repair and rejection that a run would make; write nothing."""
    from rpnprep.cli.summary import introduce
    from rpnprep.datasets import open_dataset, resolve_classes
    from rpnprep.planner.layout import first_cut
    from rpnprep.rpn.resolve import resolve_rpn
    from rpnprep.stages.recipe import Recipe
    from rpnprep.stages.shard import check_shard

    settings = options.job_from(job, assignments, data=data, split=split, preset=preset, rpn=rpn)
    dataset = open_dataset(settings.data)
    choice, classes = resolve_rpn(settings, dataset), resolve_classes(dataset, settings.data)
    recipe = Recipe(settings, dataset.root, classes, choice.source, "cpu")
    if not as_json:
        introduce(settings, dataset, choice)

    problems, variants, usable = ProblemTally(settings.data.accept, None), len(settings.image.variants), 0
    objects: Counter[tuple[int, int]] = Counter()
    with progress(len(dataset.entries), shown=not as_json) as advance:
        for entries in first_cut(dataset.entries, settings.output.shard_size):
            images, found = check_shard(recipe, entries)
            problems.add(found)
            objects.update(_classes_and_sizes(images, variants, settings.boxes.inclusive))
            usable += len(images) // variants
            advance(len(entries))

    by_class = {
        name: {size: objects[n, k] for k, size in enumerate(SIZES)} for n, name in enumerate(classes, 1)
    }
    if as_json:
        counts = {"images": len(dataset.entries), "usable": usable, "objects": objects.total()}
        emit(counts | {"classes": by_class, "problems": problems.report()})
    else:
        width = max(map(len, ["class", *classes]))
        say(f"{'class':<{width}}{'objects':>10}" + "".join(f"{heading:>15}" for heading in SIZES.values()))
        for name, sizes in by_class.items():
            say(f"{name:<{width}}{sum(sizes.values()):>10,}" + "".join(f"{n:>15,}" for n in sizes.values()))
        show_problems(problems, NOTES_LISTED)
        say(
            f"{usable:,} of {counted(len(dataset.entries), 'image')} usable, "
            f"with {counted(objects.total(), 'object')}"
        )
    raise Exit(1 if problems.unaccepted else 0)


def _classes_and_sizes(images: "pa.Table", variants: int, inclusive: bool) -> list[tuple[int, int]]:
    """Each object's class and place in SIZES, from the first variant of each image."""
    import numpy as np

    from rpnprep.ragged import owners
    from rpnprep.store.columns import BOX, from_table, gather

    columns = from_table(images)
    boxes, offsets = gather(columns, BOX, "gt_")
    row = owners(offsets)
    sides = np.rint((boxes[:, 2:] - boxes[:, :2]) / np.array(columns["scale"])[row, None] + inclusive)
    sizes = np.digitize(sides.prod(axis=1), [32**2, 96**2 + 1])
    first = row % variants == 0
    return list(zip(columns["gt_class"].values[first].tolist(), sizes[first].tolist(), strict=True))
