"""Which vendor `translate` takes a picture for, and what it refuses."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from retouch_mdt.bscans import vendor_look
from retouch_mdt.retina import are_oct, require_oct
from retouch_mdt.saving import items_to_translate
from retouch_mdt.transforms import RouteTranslationd, ScaleToUnitd
from retouch_mdt.vendors import Evidence, likely_vendor
from scanbridge.common.errors import UserError
from scanbridge.installed import pretrained_bundles
from scanbridge.phantoms.retina_scans import LOOKS, retina_scan
from scanbridge.planning.appearance import summarise
from scanbridge.planning.plan import Plan
from scanbridge.transforms import LoadScand, OrientToPland

PLAN = Plan.of_bundle(pretrained_bundles()["oct_cirrus_spectralis"])
ROWS, COLUMNS = np.mgrid[-1:1:200j, -1:1:200j]


def vendors_in(folder, plan=PLAN, named=None):
    """By case, its vendor or the refusal."""
    route, answers = RouteTranslationd(plan, named), {}
    for item in items_to_translate(folder, plan):
        try:
            answers[item["case"]] = route(ScaleToUnitd(plan)(OrientToPland(plan)(LoadScand()(item))))["domain"]
        except UserError as error:
            answers[item["case"]] = str(error)
    return answers


def tinted_slice():
    radius = np.hypot(ROWS / 0.65, COLUMNS / 0.92)
    grey = np.select([radius < 0.15, radius < 0.7, radius < 1], [240, 140, 60]) * (1 + 0.05 * np.sin(90 * COLUMNS))
    return Image.fromarray((grey[..., None] * [1, 0.8, 0.6]).astype(np.uint8))


def photograph(seed=0):
    disc = (np.hypot(ROWS, COLUMNS) < 0.97) * (130 + seed - 30 * ROWS**2 + 8 * np.sin(30 * COLUMNS))
    return Image.fromarray(disc.astype(np.uint8))


def text(paper, ink):
    page = Image.new("L", (300, 200), paper)
    for top in (80, 95, 110):
        ImageDraw.Draw(page).text((0, top), "The report of the examination follows on this page. " * 2, ink)
    return page


@pytest.mark.parametrize("named", [None, "spectralis"])
def test_what_is_no_oct_is_refused(tmp_path, named):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 120, (200, 200), dtype=np.uint8))
    for number, picture in enumerate([tinted_slice(), photograph(), noise, text(255, 0), text(20, 220)]):
        picture.save(tmp_path / f"{number}.png")
    assert ["does not look like OCT" in said for said in vendors_in(tmp_path, named=named).values()] == [True] * 5


@pytest.mark.parametrize("vendor", LOOKS)
def test_phantoms_are_oct_unless_their_header_says_otherwise(vendor):
    look = replace(LOOKS[vendor], shape=(4, *LOOKS[vendor].shape[1:]))
    volume = retina_scan(look, np.random.default_rng(0))[0] / np.float32(np.iinfo(look.dtype).max)
    require_oct(volume, None, "scan")
    with pytest.raises(UserError, match="is MR by its header"):
        require_oct(volume, "MR", "scan", named=True)


def test_a_translator_of_photographs_takes_photographs(tmp_path):
    look = summarise([vendor_look(np.asarray(photograph(seed))[None] / np.float32(255)) for seed in range(3)])
    plan = PLAN.model_copy(update={"domains": [d.model_copy(update={"appearance": look}) for d in PLAN.domains]})
    photograph().save(tmp_path / "eye.png")
    assert are_oct(PLAN.domains)
    assert vendors_in(tmp_path, plan, "cirrus") == {"eye": "cirrus"}


def test_an_unclear_scan_follows_only_a_folder_of_one_vendor():
    def clear(name, **other):
        return replace(Evidence(name, name, True, frozenset([name]), frozenset(), 100), **other)

    leaning_to_b = Evidence(None, "b", False, frozenset("ab"), frozenset(), 100)
    assert likely_vendor(leaning_to_b, [clear("a")] * 3) == "a"
    assert likely_vendor(leaning_to_b, [clear("b")]) == likely_vendor(leaning_to_b, [clear("b", depth=120)]) == "b"
    for folder in (
        [],
        [clear("a")],
        [clear("a")] * 5 + [clear("b")],
        [clear("a", depth=120)] * 3,
        [clear("a", marked=frozenset("a"))] * 3,
    ):
        assert likely_vendor(leaning_to_b, folder) is None
    assert likely_vendor(replace(leaning_to_b, possible=frozenset("b")), [clear("a")] * 3) is None


def test_real_scans_keep_their_vendor_in_a_mixed_folder(real_data, tmp_path):
    expected = {}
    for vendor in ("cirrus", "spectralis"):
        for file in sorted((real_data / "oct" / vendor / "imagesTs").iterdir())[::8]:
            shutil.copy(file, tmp_path / f"scan{len(expected)}.jpg")
            expected[f"scan{len(expected)}"] = vendor
    assert vendors_in(tmp_path) == expected


def test_a_darker_cirrus_export_without_its_icon_follows_its_folder(real_data, tmp_path):
    files = sorted((real_data / "oct/cirrus/imagesTs").iterdir())[::12]
    for number, file in enumerate(files):
        pixels = np.asarray(Image.open(file).convert("L").resize((750, 500), Image.Resampling.NEAREST))[:, 160:]
        Image.fromarray(pixels.clip(15) - 15 if number == 0 else pixels).save(tmp_path / f"scan{number}.png")
    assert "does not clearly look like" in vendors_in(tmp_path / "scan0.png")["scan0"]
    assert set(vendors_in(tmp_path).values()) == {"cirrus"}
