"""Installs packages from conda-forge on a machine without a conda client."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def install(platform: str, prefix: Path, packages: list[str]) -> None:
    cache = prefix.parent / ".cache"
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    machine = rattler.VirtualPackage.detect()
    platforms = [rattler.Platform(platform), rattler.Platform("noarch")]
    records = await rattler.solve(["conda-forge"], packages, gateway, platforms, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=cache / "packages", platform=platforms[0], show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", required=True)
    parser.add_argument("--prefix", required=True, type=Path)
    parser.add_argument("packages", nargs="+")
    asyncio.run(install(**vars(parser.parse_args())))
