"""From annotated images to what `ops` takes: resized and flipped variants."""
