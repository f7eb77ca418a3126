import nibabel as nib
import numpy as np

from scanbridge.phantoms.heart_scans import heart_scan


def test_a_subject_is_seeded_and_has_all_seven_structures():
    (image, label), (again, _), (_, other) = (heart_scan("ct", np.random.default_rng(s), 2) for s in (1, 1, 2))
    np.testing.assert_array_equal(image.dataobj, again.dataobj)
    assert set(np.unique(label.dataobj)) == {0, 205, 420, 500, 550, 600, 820, 850}
    assert np.count_nonzero(label.dataobj) != np.count_nonzero(other.dataobj)


def test_orientations_are_mixed_and_mr_sees_more(heart):
    scans = {m: [nib.load(file) for file in (heart / f"{m}_train").glob("*_image.nii.gz")] for m in ("ct", "mr")}
    assert len({nib.aff2axcodes(scan.affine) for scan in scans["ct"] + scans["mr"]}) >= 3
    litres = {m: [np.prod(np.multiply(scan.shape, scan.header.get_zooms())) for scan in scans[m]] for m in scans}
    assert min(litres["mr"]) > 3 * max(litres["ct"])
