"""Random draws. They run on the host for every device, and are part of the stored format."""
