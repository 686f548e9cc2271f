# The checks of .ci/run that need neither the reference data nor an hour.
name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: lint and test, python: "3.14", run: make lint test }
          - { name: install, python: "3.13", run: .ci/check-install python "$PWD" }
          - { name: lowest versions, python: "3.10", run: .ci/check-versions python lowest }
          - { name: highest versions, python: "3.14", run: .ci/check-versions python highest }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: ${{ matrix.run }}
