"""A two-stage trainer that is fed by rpnprep's public reader. rpnprep itself never imports it."""
