"""The example that solves the heat equation."""

import heat
import numpy as np
import rgtensor.numpy as rnp

from tests.processes import run_python


def test_heat_gives_numpys_result_and_a_picture(tmp_path):
    plates = [heat.hot_plate(xp, 300) for xp in (rnp, np)]
    for plate in plates:
        heat.diffuse(plate, 50)
    np.testing.assert_allclose(*plates, atol=1e-12)
    run_python(heat.__file__, "--size=64", f"--picture={tmp_path}/a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
