import re

import numpy as np
import pytest
from helpers import read, readme_script, run, run_script

from scanbridge.io.reading import read_scan


@pytest.mark.slow
def test_the_readmes_commands_match_scanbridge(retina, vgg, tmp_path):
    script = readme_script("retouch_mdt_net") + readme_script("scanbridge_segmenter")
    script = re.sub(r"--steps \d+", "--steps 12 --patch 32", script).replace(
        "--output_dir quality", "--output_dir quality --most_images 2"
    )
    assert script.count("python -m monai.bundle run") == 6
    (tmp_path / "RETOUCH").symlink_to(retina)
    run_script(script, tmp_path)

    run("translate", tmp_path / "translator", retina / "RETOUCH-TrainingSet-Spectralis", "--out", tmp_path / "ours")
    run("segment", tmp_path / "model", retina / "RETOUCH-TrainingSet-Cirrus", "--out", tmp_path / "our_masks")
    for ours, theirs in (("ours", "translated"), ("our_masks", "masks")):
        files = list((tmp_path / ours).rglob("*.mhd"))
        assert len(files) >= 5
        for file in files:
            twin = tmp_path / theirs / file.relative_to(tmp_path / ours)
            np.testing.assert_array_equal(read_scan(file).volume, read_scan(twin).volume)
    assert len(read(tmp_path / "quality/metrics.json")["directions"]) == 2
    assert set(read(tmp_path / "scores/metrics.json")["summary"]) == {"cirrus"}
