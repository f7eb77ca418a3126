from dataclasses import replace

import numpy as np
import pytest
from helpers import blob_case, save, save_dicom, voxels
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Structure
from scanbridge.data.mask_folder import MaskFolder, read_review
from scanbridge.io.reading import read_image, read_label

IMAGE, LABEL = blob_case(np.random.default_rng(0), (8, 8, 4))
STRUCTURES = [Structure("left kidney", (1,)), Structure("a/b", (2,)), Structure("A:B", (3,))]


def series(folder):
    return save_dicom(folder, IMAGE, np.diag([-1, -1, 2, 1]), StudyInstanceUID="1.2", FrameOfReferenceUID="1.3")


def add(out, format, image, label=LABEL):
    folder = MaskFolder(out, STRUCTURES, format)
    folder.prepare({"p1": [image]})
    row = {"case": "p1", "domain": "ct", "confidence": 1, "unfamiliar": False, "ml": {}, "model": None}
    folder.add(row, replace(read_image(image), voxels=label[None]), image)


def further_files(out):
    return sorted(file.relative_to(out).as_posix() for file in out.glob("*/**/*") if file.is_file())


def test_formats_add_up_until_the_mask_changes(tmp_path):
    image, out = series(tmp_path / "p1"), tmp_path / "out"
    for format in ("dicom-seg", "rtstruct", "separate", "rtstruct", None):
        add(out, format, image)
    files = further_files(out)
    separate = [f"separate/p1/{name}.nii.gz" for name in ("A_B_3", "a_b_2", "left_kidney")]
    assert files == ["dicom-seg/p1.dcm", "rtstruct/p1.dcm", *separate]
    for file, expected in zip(files, [LABEL, LABEL, LABEL == 3, LABEL == 2, LABEL == 1], strict=True):
        np.testing.assert_array_equal(read_label(out / file, read_image(image)).volume, expected)
        assert (b"Secret" in (out / file).read_bytes()) == file.endswith(".dcm")
    add(out, "rtstruct", image, LABEL // 2)
    assert further_files(out) == ["rtstruct/p1.dcm"]
    np.testing.assert_array_equal(read_label(out / "rtstruct/p1.dcm", read_image(image)).volume, LABEL // 2)


@pytest.mark.parametrize("format", ["dicom-seg", "separate"])
def test_an_edited_file_is_neither_overwritten_nor_deleted(tmp_path, format):
    image, out = series(tmp_path / "p1"), tmp_path / "out"
    add(out, format, image)
    edited = out / further_files(out)[0]
    edited.write_bytes(b"corrected")
    with pytest.raises(UserError, match="changed since"):
        add(out, format, image)
    add(out, None, image, LABEL // 2)
    assert edited.read_bytes() == b"corrected"


def test_an_empty_mask_gets_no_structure_set_and_keeps_no_old_one(tmp_path, caplog):
    image, out = series(tmp_path / "p1"), tmp_path / "out"
    add(out, "rtstruct", image)
    add(out, "rtstruct", image, 0 * LABEL)
    assert not further_files(out)
    assert "p1: gets no RTSTRUCT" in caplog.text


def test_a_seg_alone_keeps_its_row_and_its_name(tmp_path):
    out = tmp_path / "out"
    add(out, "dicom-seg", series(tmp_path / "a/p1"))
    (out / "p1.nii.gz").unlink()
    assert [row["case"] for row in read_review(out)] == ["p1"]
    with pytest.raises(UserError, match=r"p1\.dcm: is the mask of another scan"):
        add(out, "dicom-seg", series(tmp_path / "b/p1"))


def test_a_repeat_finishes_an_interrupted_command(tmp_path, monkeypatch):
    def press(*arguments):
        raise KeyboardInterrupt

    image, out = save(tmp_path / "p1.nii.gz", IMAGE), tmp_path / "out"
    add(out, "separate", image)
    with monkeypatch.context() as patch:
        patch.setattr("scanbridge.io.mask_formats.write_like", press)
        with pytest.raises(KeyboardInterrupt):
            add(out, "separate", image, LABEL // 2)
    assert not further_files(out)
    add(out, "separate", image, LABEL // 2)
    np.testing.assert_array_equal(voxels(out / "separate/p1/left_kidney.nii.gz"), LABEL == 2)


def test_a_pictures_structures_are_white(tmp_path):
    Image.fromarray(100 * LABEL[..., 1].T).save(tmp_path / "p1.jpg")
    add(tmp_path / "out", "separate", tmp_path / "p1.jpg", LABEL[..., 1:2])
    written = Image.open(tmp_path / "out/separate/p1/left_kidney.png")
    np.testing.assert_array_equal(written, 255 * (LABEL[..., 1].T == 1))


@pytest.mark.parametrize(("format", "cause"), [("rtstruct", r"p1\.nii: is no DICOM"), ("dicom_seg", "'dicom-seg'")])
def test_an_impossible_format_is_refused_before_anything_is_written(tmp_path, format, cause):
    with pytest.raises(UserError, match=cause):
        add(tmp_path / "out", format, save(tmp_path / "p1.nii", IMAGE))
    assert not (tmp_path / "out").exists()
