"""A two-stage trainer that is fed by rpnprep's public reader. It shares its RPN with `rpnprep fit`."""
