"""The settings in which the frameworks differ, and a TOML file with each framework's values."""

from rpnprep.presets.settings import Settings, preset_names

__all__ = ["Settings", "preset_names"]
