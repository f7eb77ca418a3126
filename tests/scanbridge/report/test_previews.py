import nibabel as nib
import numpy as np
import pytest

from scanbridge.io.scan import Scan
from scanbridge.report.pictures import fullest_slice
from scanbridge.report.previews import mask_preview, preview_slices
from scanbridge.report.views import views_of

RED = {"x": "#ff0000"}


def views(codes="RAS"):
    """A block on the patient's right, at the front, near the head, stored with these axes."""
    mask = np.zeros((40, 40, 40), np.uint8)
    mask[28:36, 28:36, 28:36] = 1
    turn = nib.orientations.axcodes2ornt(codes)
    stored = nib.Nifti1Image(mask, np.eye(4)).as_reoriented(
        nib.orientations.ornt_transform(nib.io_orientation(np.eye(4)), turn)
    )
    scan = Scan.of_volume(np.asarray(stored.dataobj), stored.affine)
    return views_of(scan, {"mask": scan}, "axial", False, [(0, 2)], False)


def test_the_slices_span_the_scan_and_go_through_a_small_structure():
    mask = np.zeros((120, 4, 4), np.uint8)
    mask[3:5] = 1
    chosen = preview_slices(mask)
    assert len(chosen) == 12
    assert {3, 4, 10, 30, 50, 70, 90, 110} <= set(chosen)
    assert preview_slices(mask[:5]) == [0, 1, 2, 3, 4]


def test_a_speck_is_found_in_a_large_scan():
    mask = np.zeros((9, 512, 512), np.uint8)
    mask[7, 101, 101] = 1
    assert fullest_slice(mask) == 7


@pytest.mark.parametrize("codes", ["RAS", "LPS", "IRP"])
def test_the_right_the_front_and_the_head_are_where_the_letters_say(codes):
    found = views(codes)
    assert [(view.name, view.codes[1:]) for view in found] == [("axial", "PL"), ("coronal", "IL"), ("sagittal", "IP")]
    for view in found:  # so the block is at the top left of all three
        picture = np.asarray(view.picture(fullest_slice(view.masks["mask"]), (200, 200), "mask", ["#ff0000"]))
        rows, columns = np.nonzero((picture == (255, 0, 0)).all(axis=2))
        assert (rows.min(), rows.max(), columns.min(), columns.max()) == (20, 59, 20, 59)


def test_long_names_get_more_lines_and_stay_text():
    short = mask_preview(views(), RED, ["grey"], "case")
    colours = RED | {f"$\\no such formula$ {number}\n": "#00ff00" for number in range(20)}
    long = mask_preview(views(), colours, ["grey"], "Пациент $x", ["may be mirrored"] * 20)
    assert long.width == short.width
    assert long.height > short.height + 80
