"""Weft's recipe for Spack 1.0 and later."""
# Spack's modules exist only inside Spack.
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import os
from pathlib import Path

from spack.package import EnvironmentModifications, Executable, Prefix, Spec
from spack.package import depends_on, license, version
from spack_repo.builtin.build_systems.generic import Package


class Weft(Package):
    """One-sided communication as a system service: OpenSHMEM, GASNet-EX and ARMCI."""

    # The clone that holds this file.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("rust@1.90:", type="build")
    depends_on("llvm+clang", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("rdma-core@32:")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)
        env.set("CARGO_HOME", os.path.join(self.stage.path, "cargo"))
        env.set("CARGO_TARGET_DIR", "target")
        # The system's MPI libraries are none of this spec's.
        env.set("ARMCI_MPIS", "")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("cargo")("build", "--release", "--locked", "-p", "weftd", "-p", "weft-c")
        Executable("packaging/install")("target/release", prefix)
