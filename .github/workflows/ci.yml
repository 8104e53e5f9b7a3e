name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Use the oldest Rust that is supported
        run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - name: Let the tests make network namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Use the oldest Rust that is supported
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Test the SDK, the host and the standard kernels
        run: cargo test --locked --lib -p opdock-plugin-api -p opdock-host -p opdock-std-kernels
      - name: Run the command
        run: cargo run --locked -p opdock -- run Neg '[1, 2]'
      - name: Build and install the Python package
        run: python -m pip install .
      - name: Write, check and call a plugin in each language
        run: python tests/release/first_plugins.py
        env:
          CC: clang
