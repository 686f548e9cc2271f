"""A job: a preset's settings, with what to read, where proposals come from, and where to run and write."""

from rpnprep.config.job import Job, make_job

__all__ = ["Job", "make_job"]
