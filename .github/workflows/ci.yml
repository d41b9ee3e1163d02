# Tests that need real scans or a GPU skip here, and say so.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets:
          - lint demo docs
          - test
          - test-devices
          - test-clients
          - test-oldest-python
          - test-oldest-jax test-oldest-triton
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
      - name: Install the libraries that Open3D and OpenCV load
        if: matrix.targets == 'test-clients'
        run: sudo apt-get update && sudo apt-get install --yes libusb-1.0-0 libgl1 libegl1
      - run: make ${{ matrix.targets }}
