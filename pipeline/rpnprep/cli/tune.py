"""`rpnprep tune`"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.cli.problems import show_problems
from rpnprep.errors import UsageError
from rpnprep.support.wording import counted

if TYPE_CHECKING:
    from rpnprep.config import Job
    from rpnprep.tune import Tuning


def tune(
    job: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    preset: options.Preset = None,
    assignments: options.Set = None,
    iou: Annotated[float, Option(help="Seek the most objects with an anchor at this IoU or more.")] = 0.5,
    as_json: options.Json = False,
) -> None:
    """Search for anchors that fit the data, and score them on held-out images; write nothing."""
    from rpnprep.datasets import open_dataset
    from rpnprep.tune import tune_anchors

    if not 0 < iou < 1:
        raise UsageError(f"--iou takes a number between 0 and 1, not {iou}")
    settings, _ = options.request(job, assignments, data=data, split=split, preset=preset).resolve()
    dataset = open_dataset(settings)
    if not as_json:
        name = f"the built-in {dataset.format} sample" if dataset.is_sample else str(dataset.root)
        splits = "+".join(dataset.splits)
        images = counted(len(dataset.entries), "image")
        say(f"Tuning the anchors of preset {settings.preset} for {name}, split {splits}, {images}")

    tuning = tune_anchors(settings, dataset, iou)
    if as_json:
        emit(_report(tuning) | {"target_iou": iou})
    else:
        if tuning.problems:
            show_problems(tuning.problems, None)
        _show_scores(tuning, settings, iou, len(dataset.entries))
        _advise(tuning)
    raise Exit(1 if any(group.unaccepted for group in tuning.problems) else 0)


def _report(tuning: "Tuning") -> dict[str, Any]:
    candidates = {
        name: {
            "settings": candidate.settings,
            "toml": candidate.toml,
            "held_out": candidate.held_out._asdict(),
            "all_images": candidate.all_images._asdict(),
        }
        for name, candidate in tuning.candidates.items()
    }
    return tuning._asdict() | {"candidates": candidates}


def _show_scores(tuning: "Tuning", job: "Job", iou: float, listed: int) -> None:
    sides = job.image.short_sides
    held = (
        counted(len(tuning.held_out_ids), "image"),
        counted(tuning.held_out_objects // len(sides), "object"),
    )
    say(f"Held out from the search: {held[0]} with {held[1]}")
    say(f"Objects by their best anchor, unflipped, at short side {', '.join(map(str, sides))}:")
    everything = "all images" if tuning.images == listed else f"{tuning.images:,} images"
    headings = f"IoU >= {iou:g}", f"IoU >= {job.anchor_targets.fg_threshold:g}", "mean IoU"
    say()
    say(f"{'':<12}{'held out':>13}{'':26}{everything:>17}")
    say(f"{'':<12}{''.join(f'{heading:>13}' for heading in headings)}{headings[0]:>17}")
    for name, (_, fit, overall) in tuning.candidates.items():
        shares = f"{fit.at_target:>13.1%}{fit.at_threshold:>13.1%}"
        say(f"{name:<12}{shares}{fit.mean_iou:>13.3f}{overall.at_target:>17.1%}")
    say()


def _advise(tuning: "Tuning") -> None:
    """What follows the first line is TOML as a whole, so pasting too much does no harm."""
    margin = "too few to judge by" if tuning.margin is None else f"95% interval: +-{100 * tuning.margin:.1f}"
    gain = f"{100 * tuning.gain:+.1f} points on the held-out images ({margin})"
    if tuning.margin is not None and tuning.gain > tuning.margin:
        say(f"The tuned shapes gain {gain}. For the job file:")
    else:
        say(f"No clear gain over the current anchors: {gain}. The search found:")
    lines = ["", *tuning.candidates["tuned shapes"].toml.splitlines()]
    if scales := tuning.candidates.get("tuned scales"):
        lines.append("# Or instead, for a trainer that takes only scales and ratios:")
        lines += [f"# {line}" for line in scales.toml.splitlines()[1:]]
    lines.append("# An RPN of your own fits only the anchors that it was trained with. builtin serves any.")
    for line in lines:
        say(line)
