"""Generate the published contract from the code: `python -m rpnprep.store.contract CHECKOUT`."""

import json
import sys
from pathlib import Path
from typing import Any

from rpnprep.config import Job, make_job
from rpnprep.presets import preset_names
from rpnprep.store.columns import schema
from rpnprep.store.tables import FORMAT_VERSION, KEY, TABLES


def generated_files() -> dict[str, str]:
    """The text of each file, by its path in a checkout."""
    documents = {f"schemas/{table}.json": _table(table) for table in TABLES}
    documents["schemas/job.json"] = Job.model_json_schema()
    files = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    return files | {"docs/settings.md": _settings_page()}


def _table(table: str) -> dict[str, Any]:
    columns = [
        {
            "name": field.name,
            "type": str(field.type),
            "nullable": field.nullable,
            "description": column.meaning,
        }
        for field, column in zip(schema(table), TABLES[table], strict=True)
    ]
    key = [] if table == "problems" else [column.name for column in KEY]
    return {"table": table, "format_version": FORMAT_VERSION, "key": key, "columns": columns}


def _settings_page() -> str:
    defaults = make_job().dotted()
    presets = {name: make_job({"preset": name}).dotted() for name in preset_names()}
    lines = [
        "# Settings",
        "",
        "A job is its preset, overridden by the job file, by `--set key=value`, and last by named options.",
        "An unknown key or a value out of range is an error. Relative paths start at the current folder.",
        "`make schemas` generates this page and `schemas/job.json`, which has the ranges.",
        "",
        "| Key | Default | Other presets | Meaning |",
        "|---|---|---|---|",
    ]
    first = "preset", "seed", "data"
    for key, default in sorted(defaults.items(), key=lambda item: item[0].partition(".")[0] not in first):
        section, _, name = key.rpartition(".")
        model: Any = Job.model_fields[section].annotation if section else Job
        field = model.model_json_schema()["properties"][name]
        names = [f"`{each}`" for each in field.get("enum", ())]
        choices = (
            "" if all(each in field["description"] for each in names) else f" One of {', '.join(names)}."
        )
        others: dict[str, list[str]] = {}
        for preset, values in presets.items():
            if values[key] != default and key != "preset":
                others.setdefault(json.dumps(values[key]), []).append(preset)
        differences = "; ".join(f"{', '.join(names)}: `{value}`" for value, names in others.items())
        shown = "" if default is None else f"`{json.dumps(default)}`"
        lines.append(
            f"| `{key}` | {shown} | {differences} | {' '.join(field['description'].split())}{choices} |"
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path, text in generated_files().items():
        (Path(sys.argv[1]) / path).write_text(text)
