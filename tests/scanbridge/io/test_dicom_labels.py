import pydicom
import pytest

from scanbridge.io.dicom_labels import is_dicom_label, referenced_series


@pytest.mark.parametrize("name", ["dicom_seg/liver.dcm", "rtstruct/rt.dcm"])
def test_a_real_label_is_known_by_its_header_and_names_its_series(real_data, name):
    label = real_data / "formats" / name
    image = next((label.parent / "ct").iterdir())
    assert is_dicom_label(label)
    assert not is_dicom_label(image)
    assert not is_dicom_label(image.parent)
    assert referenced_series(label) == pydicom.dcmread(image).SeriesInstanceUID
