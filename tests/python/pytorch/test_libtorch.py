"""bridges/libopdock_torch.so gives plugins to a C++ program."""

import os
import subprocess

import torch
from test_derivatives import Module


def test_a_program_without_python_runs_a_package(
    examples, inputs, example_kernels, built_plugin, dist, link_with_libtorch, tmp_path
):
    def f(x):
        total = examples.affine(x, scale=2.0)
        inputs.accumulate(total, inputs.mix(x, factor=total))
        return inputs.row_sums(inputs.power(total, 2, 0.5, True))

    program = torch.export.export(Module(f), (torch.ones(2, 3),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    options = {"aot_inductor.compile_wrapper_opt_level": "O0", "aot_inductor.precompile_headers": False}
    package = torch._inductor.aoti_compile_and_package(
        program, package_path=str(tmp_path / "f.pt2"), inductor_configs=options
    )

    bridge = dist / "bridges" / "libopdock_torch.so"
    assert "torch" not in subprocess.check_output(["ldd", bridge], text=True)
    runner = link_with_libtorch("run_package.cc", "-Wl,--no-as-needed", "-ltorch", bridge)
    env = os.environ | {"OPDOCK_PLUGIN_PATH": f"{example_kernels}:{built_plugin('inputs')}"}
    assert subprocess.check_output([runner, package, "4", "3"], env=env, text=True).split() == ["-24"] * 4
