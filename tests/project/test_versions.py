"""The versions that the project states are true."""

import json
import shutil
import subprocess
import tomllib

import pytest

from tests import ROOT


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_every_locked_crate_builds_with_the_stated_rust():
    def numbers(version):
        return [int(part) for part in version.split(".")[:2]]

    stated = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["package"]["rust-version"]
    command = ["cargo", "metadata", "--format-version=1", "--locked", "--all-features"]
    crates = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["packages"]
    assert [crate["name"] for crate in crates if numbers(crate["rust_version"] or "1.0") > numbers(stated)] == []
