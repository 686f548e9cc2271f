"""Where proposals come from: a folder of maps, a model, or a file of boxes."""
