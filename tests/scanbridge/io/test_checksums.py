import numpy as np
import pytest
from helpers import save
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.io.reading import read_scan


@pytest.mark.parametrize("suffix", [".nii.gz", ".png"])
@pytest.mark.parametrize("is_label", [False, True])
def test_a_flipped_bit_never_gives_other_voxels(tmp_path, suffix, is_label):
    random, path = np.random.default_rng(0), tmp_path / f"file{suffix}"
    voxels = random.integers(0, 3 if is_label else 200, (40, 40, 8), np.uint8).repeat(2, axis=0)
    Image.fromarray(voxels.reshape(80, -1)).save(path) if suffix == ".png" else save(path, voxels)
    whole, expected, refused = path.read_bytes(), read_scan(path, is_label).voxels, 0
    for _ in range(60):
        content = bytearray(whole)
        content[random.integers(len(whole))] ^= 1 << random.integers(8)
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(read_scan(path, is_label).voxels, expected)
        except UserError:
            refused += 1
    assert refused >= 55


def test_idle_bytes_after_a_sound_checksum_do_no_harm(tmp_path):
    path = save(tmp_path / "scan.nii.gz", voxels := np.arange(2400, dtype=np.int16).reshape(20, 30, 4))
    path.write_bytes(path.read_bytes() + b"left over")
    np.testing.assert_array_equal(read_scan(path).volume, voxels)
