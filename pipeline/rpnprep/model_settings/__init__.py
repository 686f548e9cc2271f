"""Read the settings off a framework's model or config, and refuse what no setting can express.

Each framework has a module, which imports it. Settings are by dotted key, over that framework's preset.
"""
