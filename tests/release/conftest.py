"""The slow checks, which `cargo xtask release-check` runs."""

from tests.python.conftest import dist  # noqa: F401
