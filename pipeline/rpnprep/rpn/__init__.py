"""Where proposals come from: a folder of maps, or a model."""
