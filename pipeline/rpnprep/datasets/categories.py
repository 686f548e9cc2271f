"""The class list of a format that numbers its classes. Two numbers of one file are never one class."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from rpnprep.config.inputs import class_key
from rpnprep.datasets.classes import DONTCARE_KEY, check_name
from rpnprep.datasets.entries import note
from rpnprep.datasets.problems import Problem
from rpnprep.datasets.types import Classes
from rpnprep.errors import Rejection
from rpnprep.presets.geometry import BoxSettings

BACKGROUND = ("background", "bg")


class Category(NamedTuple):
    id: str
    name: str
    parent: str = ""


class Numbering(NamedTuple):
    classes: Classes
    names: dict[str, dict[str, str]]  # for each file: the class name of each of its ids
    notes: list[Problem]


class _Class(NamedTuple):
    """One category, in all the files that have it."""

    category: Category  # as the first of them has it
    ids: dict[str, str]  # by file
    is_late: bool  # an earlier file has its id for another class, so it comes after that file's


def number_categories(
    files: Mapping[str, Sequence[Category]], used_ids: Callable[[str], Collection[str]], settings: BoxSettings
) -> Numbering:
    """`files` has the categories of each split, the training split's first.

    `used_ids` gives the ids that a file's objects have. It is called only if there may be a placeholder.
    """
    notes: list[Problem] = []
    found = _joined(files, notes)
    if settings.class_order == "id":
        found.sort(key=lambda each: (each.is_late, _id_order(each.category.id)))
    parents = {class_key(each.category.parent) for each in found}
    drops = settings.placeholder_classes == "drop"

    names: dict[str, dict[str, str]] = {file: {} for file in files}
    classes: dict[str, str] = {}  # name: id
    for (category_id, name, parent), ids, _ in found:
        file = next(iter(ids))
        key = class_key(name)
        is_placeholder = key.strip("_ ") in BACKGROUND or (key in parents and key != class_key(parent))
        if drops and is_placeholder and key and not any(own in used_ids(each) for each, own in ids.items()):
            detail = (
                f"{name!r:.60} ({category_id}) is a background or parent category without objects: no class"
            )
            notes.append(note("unused_category", file, detail))
        elif _is_a_name(name) and not (drops and key == DONTCARE_KEY):
            if name in classes:
                detail = f"the classes {classes[name]} and {category_id} are both named {name!r}"
                while name in classes:
                    name = f"{name} ({category_id})"
                notes.append(note("same_class_name", file, f"{detail}; the second is called {name!r}"))
            classes[name] = category_id
        for each, own in ids.items():
            names[each][own] = name
    return Numbering(Classes(tuple(classes), " and ".join(files), tuple(classes.values())), names, notes)


def _joined(files: Mapping[str, Sequence[Category]], notes: list[Problem]) -> list[_Class]:
    """A split may list only the classes that it has, and some converters number each split anew."""
    found: list[_Class] = []
    for file, categories in files.items():
        by_id = {each.category.id: each for each in reversed(found)}
        by_name = {each.category.name: each for each in reversed(found)}
        others = []
        for category in categories:
            category = Category(category.id, *(" ".join(text.split()) for text in category[1:]))
            known = by_id.get(category.id)
            if known and class_key(known.category.name) == class_key(category.name):
                known.ids[file] = category.id
            else:
                others.append(category)
        conflicts = []
        for category in others:
            known = by_name.get(category.name)
            if known and file not in known.ids:
                known.ids[file] = category.id
                conflicts.append(f"{category.name!r} has the id {category.id} here, and {known.category.id}")
                continue
            found.append(_Class(category, {file: category.id}, category.id in by_id))
            if rival := by_id.get(category.id):
                conflicts.append(
                    f"the id {category.id} is {category.name!r} here, and {rival.category.name!r}"
                )
        if conflicts:
            detail = f"{conflicts[0]} in another split; between these files, classes are matched by name"
            notes.append(note("category_conflict", file, detail))
    return found


def _is_a_name(name: str) -> bool:
    """One that is not is reported for each image that uses it."""
    try:
        return bool(check_name(name))
    except Rejection:
        return False


def _id_order(category_id: str) -> tuple[float, str]:
    try:
        return (value, "") if math.isfinite(value := float(category_id)) else (math.inf, category_id)
    except ValueError:
        return math.inf, category_id
