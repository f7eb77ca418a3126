"""A Hounsfield window meets only scans in Hounsfield units."""

from functools import cache

import nibabel as nib
import numpy as np
import pytest
from helpers import make_plan, run, save

import scanbridge
from retouch_mdt.transforms import RouteTranslationd, ScaleToUnitd
from scanbridge.data.dataset import Case
from scanbridge.io.hounsfield import UnitsError, is_hounsfield, stored_offset
from scanbridge.io.reading import read_image
from scanbridge.io.scan import Scan
from scanbridge.planning.answering import Company, domain_of_case
from scanbridge.planning.appearance import Look, appearance, summarise
from scanbridge.planning.modality import with_ambiguity
from scanbridge.transforms import LoadScand, RouteDomaind

RADIUS = np.hypot(*np.mgrid[-1:1:48j, -1:1:48j])[..., None].repeat(12, axis=2)


def body(bone, liver, muscle, fat, air, noise, seed):
    rings = np.select([limit > RADIUS for limit in (0.13, 0.45, 0.68, 0.85)], [bone, liver, muscle, fat], air)
    return (rings + np.random.default_rng(seed).normal(0, noise, RADIUS.shape)).round().astype(np.float32)


def ct(seed=0):
    return body(700, 110, 45, -105, -1000, 10, seed).clip(-1024)


def mr(seed=0):
    shading = np.linspace(0.3, 1.7, 48, dtype=np.float32)[:, None, None]
    return np.abs(body(900, 300, 150, 90, 0, 8, seed)) * shading


def as_bytes(voxels, low=-160, high=240):
    return ((voxels.clip(low, high) - low) * 255 / (high - low)).astype(np.uint8)


RESCALED = {
    "bytes": as_bytes,
    "bytes of the whole range": lambda voxels: as_bytes(voxels, -1024, 1000),
    "signed bytes": lambda voxels: as_bytes(voxels) - 128.0,
    "0 to 1": lambda voxels: as_bytes(voxels) / 255,
    "z-scores": lambda voxels: (voxels - voxels.mean()) / voxels.std(),
    "centred": lambda voxels: voxels - voxels.mean(),
    "an offset without air": lambda voxels: voxels.clip(-125, 275) + 1024,
    "an unusual offset": lambda voxels: voxels + 1500,
}


def plan_with(**scans):
    """A domain for each function that makes scans."""
    domains = []
    for route, (name, scan) in enumerate(scans.items()):
        hounsfield = name == "ct"
        look = summarise([appearance(scan(seed), as_ct=hounsfield) for seed in (1, 2)])
        fields = {"name": name, "route": route, "appearance": look}
        domains.append(make_plan(window=(-125, 275) if hounsfield else None).domains[0].model_copy(update=fields))
    looks = {name: [Look.of(scan(seed)) for seed in (1, 2)] for name, scan in scans.items()}
    return make_plan().model_copy(update={"domains": with_ambiguity(domains, looks)})


@cache
def ct_and_mr():
    return plan_with(ct=ct, mr=mr)


def loaded(voxels, modality=None):
    return LoadScand()({"image": Scan.of_volume(voxels, np.eye(4), modality=modality)})


def domain_of(voxels, named=None, modality=None, plan=None):
    return RouteDomaind(plan or ct_and_mr(), named)(loaded(voxels, modality))["domain"]


@pytest.mark.parametrize("offset", [0, 1000, 1024, 2048, 32768, -1024])
@pytest.mark.parametrize("modality", [None, "CT"])
def test_an_offset_is_taken_off_exactly(offset, modality):
    np.testing.assert_array_equal(read_image(Scan.of_volume(ct() + offset, np.eye(4), modality=modality)).volume, ct())


def test_an_offset_is_found_behind_padding():
    assert stored_offset(np.where(RADIUS > 1.1, 0, ct() + 1024)) == 1024


def test_air_at_0_is_1000_only_where_fat_agrees():
    assert stored_offset(np.where(ct() < -900, 0, ct() + 1000)) == 1000
    assert stored_offset(np.where(ct() < -900, 0, ct() + 1024)) == 0


def test_no_mr_is_given_an_offset():
    assert {stored_offset(mr() * scale) for scale in np.arange(1, 12, 0.25)} == {0}
    assert stored_offset(ct() + 1024, "MR") == 0
    phase_sensitive = np.pad(body(1300, 1100, 1040, 900, 900, 15, 0), [(9, 9), (9, 9), (0, 0)])
    assert stored_offset(phase_sensitive) == 0


@pytest.mark.parametrize("kind", RESCALED)
@pytest.mark.parametrize("named", [None, "ct"])
@pytest.mark.parametrize("modality", [None, "CT"])
def test_a_rescaled_ct_is_refused_for_its_units(kind, named, modality):
    with pytest.raises(UnitsError, match=r"Hounsfield units.*air is -1000") as refusal:
        domain_of(RESCALED[kind](ct()), named, modality)
    assert "--domain ct" not in str(refusal.value)


def test_what_the_file_declares_counts_first():
    assert domain_of(mr() - 300, modality="MR") == "mr"
    assert not is_hounsfield(ct(), "MR")
    with pytest.raises(UnitsError, match="is MR by its header"):
        domain_of(ct(), "ct", "MR")
    with pytest.raises(UnitsError, match="Hounsfield units"):
        domain_of(mr(), "ct")


def test_ct_in_hounsfield_units_keeps_working():
    for voxels in (ct(), ct().clip(-125, 275), np.pad(ct(), 4, constant_values=-3024)):
        assert domain_of(voxels) == domain_of(voxels, "ct") == "ct"
    for without_air in (ct().clip(-20, 200), ct()[10:38, 10:38], ct()[14:34, 14:34]):
        assert domain_of(without_air, "ct") == domain_of(without_air, modality="CT") == "ct"


def test_a_domain_may_be_ct_in_other_units():
    for plan in (
        plan_with(other=lambda seed: as_bytes(ct(seed)), mr=mr),
        plan_with(other=lambda seed: as_bytes(ct(seed), -125, 275), ct=ct),
    ):
        assert domain_of(as_bytes(ct(), -125, 275), modality="CT", plan=plan) == "other"
    assert domain_of(ct() + 1024, plan=plan_with(other=lambda seed: ct(seed) + 1024, mr=mr)) == "other"


def test_a_translator_windows_by_the_domain():
    def translated(voxels, named=None):
        item = RouteTranslationd(ct_and_mr(), named)(ScaleToUnitd(ct_and_mr())(loaded(voxels)))
        return item["image"].numpy()[0]

    np.testing.assert_allclose(translated(ct() + 1024), (ct().clip(-125, 275) + 125) / 400, atol=1e-6)
    with pytest.raises(UnitsError):
        translated(as_bytes(ct()), "ct")
    item = ScaleToUnitd(ct_and_mr())(loaded(mr() - 200) | {"domain": "mr"})
    assert item["image"].meta["black"] == (mr() - 200).min()


def test_a_folder_may_mix_offsets_and_a_correction_is_refused_for_its_units(tmp_path, capsys):
    for seed, offset in enumerate((0, 1024, 1024)):
        save(tmp_path / f"scans/images/case{seed}.nii", (ct(seed) + offset).astype(np.int16))
    run("check", tmp_path / "scans")
    assert "CT in Hounsfield units" in capsys.readouterr().out
    with pytest.raises(UnitsError, match=r"bytes\.nii"):
        domain_of_case(Case("a", (save(tmp_path / "bytes.nii", as_bytes(ct())),)), ct_and_mr(), Company(""))


def test_a_real_ct_plus_1024_gets_its_own_mask(real_data):
    model = scanbridge.load("abdomen_mr_to_ct")
    image = nib.load(min((real_data / "liver_ct/imagesTs").iterdir())).slicer[::2, ::2, ::2]
    units = image.get_fdata(dtype=np.float32).round()
    clean, shifted = (model.segment(units + offset, affine=image.affine) for offset in (0, 1024))
    assert clean.volumes["liver"] > 1000
    np.testing.assert_array_equal(shifted.mask, clean.mask)


def fat_image(seed=0):
    """An MR in which only fat is bright, over a floor of noise."""
    signal = body(450, 100, 15, 500, 0, 0, 0)
    real, imaginary = np.random.default_rng(seed).normal(0, 8, (2, *signal.shape))
    return np.hypot(signal + real, imaginary)


@pytest.mark.parametrize("masked", [False, True])
def test_an_mr_with_bright_fat_is_never_called_a_ct_and_never_refused_once_it_is_known(masked):
    def scan(seed=0):
        return fat_image(seed) * ((0.85 if masked else 2) > RADIUS)

    try:
        outcome = domain_of(scan())
    except UnitsError as refusal:
        outcome = str(refusal)
    assert outcome == "mr" or "a sequence that the model does not know" in outcome
    assert domain_of(scan(), plan=plan_with(ct=ct, fat=scan)) == "fat"
