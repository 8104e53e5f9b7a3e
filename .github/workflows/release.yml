# Builds everything that is released when a tag such as v0.2.0 is pushed. Publishing waits for the environment `release`.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  sources:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: The tag has to name the version
        run: test "v$(cargo pkgid opdock | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: cargo publish --workspace --locked --dry-run
      - run: python -m pip install --requirement tests/release/requirements.txt
      - run: python -m build --sdist --outdir target/sdist && python -m twine check --strict target/sdist/*
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: target/sdist/*
          if-no-files-found: error

  binaries:
    strategy:
      matrix:
        include:
          - { arch: x86_64, os: ubuntu-24.04 }
          - { arch: aarch64, os: ubuntu-24.04-arm }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo xtask dist
      - run: python -m pip install --requirement tests/release/requirements.txt target/dist/wheels/*
      - run: python -m twine check --strict target/dist/wheels/* && python -m auditwheel show target/dist/wheels/*
      - run: python tests/release/first_plugins.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            target/dist/wheels/*
            target/dist/archives/*
          if-no-files-found: error

  publish:
    needs: [sources, binaries]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: target/built
      - run: mkdir target/python && cp target/built/sdist/* target/built/*/wheels/* target/python
      - name: Attach the files to a release on GitHub
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md target/python/* target/built/*/archives/*
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: target/python
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: rust-lang/crates-io-auth-action@v1
        id: registry
      - run: cargo publish --workspace --locked --no-verify
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.registry.outputs.token }}
