import csv

import nibabel as nib
import numpy as np
import pytest
from helpers import read, same_weights, save, voxels, weights
from papers import mdt, release
from papers.bench import Bench
from reproduce import main
from tfrecord.writer import TFRecordWriter

from scanbridge.common.errors import DownloadError
from scanbridge.data.dataset import Case, Domain
from scanbridge.runs.folder import RunFolder
from scanbridge.runs.methods import stages_of


def table(path):
    return {row["Method"]: row for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())}


def reproduce(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture
def records(tmp_path):
    """The authors' release, with one bright box of each label, and the stray 5."""
    root, random = tmp_path / "release", np.random.default_rng(0)
    label = np.zeros((256, 256, 3), dtype=np.float32)
    for value in range(1, 6):
        label[20 * value : 20 * value + 15, 30:90, 1] = value
    for modality in ("ct", "mr"):
        (root / f"train&val/{modality}_train_tfs").mkdir(parents=True)
        for number in range(3):
            writer = TFRecordWriter(
                str(root / f"train&val/{modality}_train_tfs/{modality}_train_slice{number}.tfrecords")
            )
            image = label + random.random(label.shape, dtype=np.float32)
            writer.write({"data_vol": (image.tobytes(), "byte"), "label_vol": (label.tobytes(), "byte")})
            writer.close()
        volume = np.repeat(label[::-1, ::-1, 1:2], 5, axis=2)
        save(root / f"test_{modality}/image_{modality}_1003.nii.gz", volume + random.random(volume.shape))
        save(root / f"test_{modality}/gth_{modality}_1003.nii.gz", volume)
    return root


def test_the_releases_records_and_test_volumes_come_out_alike(records, tmp_path):
    _, ct = release.convert([str(records)], tmp_path / "out", "cpu").folders
    slab, volume = voxels(ct / "labelsTr/ct_train_slice0.nii.gz"), voxels(ct / "labelsTs/ct_1003.nii.gz")
    assert np.unique(slab).tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(slab[..., 1], volume[..., 0])
    assert nib.load(ct / "imagesTs/ct_1003.nii.gz").get_fdata()[volume == 4].min() >= 4


def test_five_cases_of_each_retouch_vendor_are_held_out(tmp_path):
    cases = [Case(f"TRAIN{number:03}", (tmp_path,)) for number in range(1, 71)]
    vendors = [Domain("", tmp_path, "RETOUCH", tuple(part)) for part in (cases[:24], cases[24:48], cases[48:])]
    chosen = mdt.held_out(vendors)
    assert [sum(case.name in chosen for case in vendor.cases) for vendor in vendors] == [5, 5, 5]


@pytest.fixture
def asked(monkeypatch):
    """What each cell asks to train, by its name. Nothing is trained, and every row ends as not run."""
    requests = {}

    def record(self, cell, seed, timeout):
        for earlier in filter(None, (cell.base, cell.translator)):
            record(self, earlier, seed, timeout)
        request = requests[cell.name] = self._request(cell, seed)
        stages = [
            stage for stage in stages_of(cell.command, cell.method, self.preset, len(cell.targets)) if stage.trains
        ]
        steps = {stage.title: request.overrides[f"{stage.name}.steps"] for stage in stages}
        RunFolder(request.out).save_record({}, {}, steps)
        self.not_run[cell.name] = "skipped"

    monkeypatch.setattr(Bench, "_finish", record)
    monkeypatch.setattr(Bench, "translations", lambda *_: [])
    return requests


@pytest.mark.parametrize(
    ("paper", "data", "rows"), [("pnp", "heart", [9, 15, 14, 14]), ("mdt", "retina", [6, 8, 21, 4])]
)
def test_the_full_size_command_gives_every_row_the_papers_steps(request, asked, tmp_path, paper, data, rows):
    reproduce(paper, request.getfixturevalue(data), "--preset", "paper", "--out", tmp_path)
    assert [len(table(tmp_path / f"table-{number}.csv")) for number in range(1, 5)] == rows
    assert {(each.preset, each.steps, each.minutes) for each in asked.values()} == {("paper", None, None)}
    for default in (each for each in asked.values() if each.method == "bridge"):
        assert default.overrides["train.steps"] + default.overrides["adapt.steps"] == 50000


def test_weights_that_cannot_be_downloaded_leave_their_row_not_run(retina, tmp_path, monkeypatch):
    def offline(request):
        raise DownloadError("no connection")

    monkeypatch.setattr("papers.bench.run_training", offline)
    reproduce("mdt", retina, "--out", tmp_path, "--steps", 6, "--tables", 4, "--rows", "vgg-19")
    assert table(tmp_path / "table-4.csv")["VGG-19"]["Not run"] == "its pretrained weights could not be downloaded"


@pytest.mark.slow
def test_pnp_on_the_release(records, tmp_path):
    reproduce("pnp", records, "--out", tmp_path / "out", "--steps", 8, "--tables", 3, 4, "--rows", "pnp")
    assert table(tmp_path / "out/table-3.csv")["PnP-AdaNet"]["Published Dice"] == "63.9"
    assert table(tmp_path / "out/table-4.csv")["PnP-AdaNet"]["Published Dice"] == "54.3"
    assert read(tmp_path / "out/cells/mr-to-ct pnp/seed-0/run/bundle/plan.json")["geometry"]["spacing"][0] == 6


@pytest.mark.slow
def test_pnp_on_mmwhs_shares_its_source_stage_and_resumes(heart, tmp_path, capsys):
    rows = ("no adaptation", "dann", "histogram", "cascade, trained on mr", "without rm4", "ratio 0.3")
    command = ("pnp", heart, "--out", tmp_path, "--tables", 1, 2, 3, "--rows", *rows, "--set", "patch=32", "--steps")
    reproduce(*command, 40)
    assert "step/s" in capsys.readouterr().err
    cells = tmp_path / "cells"
    histories = [(cells / f"mr-to-ct {n}/seed-0/run/stages/train") for n in ("none", "DANN", "pnp", "without RM4")]
    assert len({min(folder.glob("events*")).name for folder in histories}) == 1  # so it was trained once
    assert same_weights(*(weights(folder / "bundle") for folder in histories[:2]))

    methods = table(tmp_path / "table-3.csv")
    scores = read(cells / "mr-to-ct DANN/seed-0/scores/ct/metrics.json")
    assert {row["case"] for row in scores["cases"]} == {"ct_train_1003"}
    assert float(methods["DANN"]["Mean Dice"]) == scores["summary"]["ct"]["as_segmented"]["mean"]["dice"]["mean"]
    assert methods["DANN"]["Published Dice"] == "34.5"
    assert {row["Steps"] for row in table(tmp_path / "table-2.csv").values()} == {"20 + 20"}
    assert "synthetic" in (tmp_path / "table-2.md").read_text(encoding="utf-8")
    assert {"table-3-masks.png", "table-3-translations.png"} <= {file.name for file in tmp_path.iterdir()}

    reproduce(*command, 40)
    assert "step/s" not in capsys.readouterr().err
    assert main(list(map(str, (*command, 50)))) == 1


@pytest.mark.slow
def test_mdt_on_retouch(retina, vgg, tmp_path):
    rows = ("histogram matching", "no residual")
    ids = ("patch=32", "most_images=3", "reference_batches=2")
    reproduce("mdt", retina, "--out", tmp_path, "--steps", 6, "--tables", 1, 4, "--rows", *rows, "--set", *ids)
    quality = table(tmp_path / "table-1.csv")
    assert float(quality["Untranslated"]["LPIPS similarity (%)"]) == 100
    assert float(quality["Histogram matching"]["LPIPS similarity (%)"]) < 100
    assert table(tmp_path / "table-4.csv")["No residual output"]["Published FID"] == "60.95"

    rows = ("no adaptation", "u-net, histogram")
    reproduce("mdt", retina, "--out", tmp_path, "--steps", 6, "--tables", 2, 3, "--rows", *rows, "--set", *ids)
    assert len(table(tmp_path / "table-2.csv")["No adaptation"]) == 1 + 6 + 3
    splits = read(tmp_path / "cells/unet Histogram matching/seed-0/run/splits.json")["cases"]
    tested = {case["case"] for case in splits if case["use"] == "test"}
    assert (len({case["domain"] for case in splits}), len(tested)) == (9, 3)
    assert not [case for case in splits if case["case"] in tested and case["use"] != "test"]
