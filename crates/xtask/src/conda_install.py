"""Installs a package from conda-forge on a machine without a conda client: conda_install.py PREFIX PACKAGE."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, package: str) -> None:
    cache = prefix.parent / ".cache"
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], gateway=gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2]))
