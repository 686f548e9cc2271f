"""A file of boxes in place of an RPN.

formats (a file, in batches) -> spool (by image, on disk) -> join (to the data set's ids) -> fit (are they
these images' boxes?) -> source (scaled and mirrored to each variant). `opening.py` runs these steps.
"""
