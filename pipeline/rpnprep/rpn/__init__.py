"""Where RPN maps come from: a folder of files, or a model."""
