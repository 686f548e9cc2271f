"""Train torchvision's, Detectron2's and MMDetection's detectors with rpnprep.

Each has a package with `attach`, `dataset`, `job_settings` and `check`, and is imported only by those calls.
"""
