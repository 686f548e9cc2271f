"""Carry out a plan: in this process, or as Ray tasks."""
