"""Decide what is stale, by comparing what each file was made from with what there is now."""
