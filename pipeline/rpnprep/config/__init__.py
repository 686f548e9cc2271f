"""What a job is: validated settings, the presets that fill them in, and job files."""

from rpnprep.config.job import Job, load_job, make_job, preset_names

__all__ = ["Job", "load_job", "make_job", "preset_names"]
