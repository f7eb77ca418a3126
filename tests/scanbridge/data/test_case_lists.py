import json

import pytest
from helpers import blob_folder, failure, find_inputs, run, save, voxels

from scanbridge.common.errors import UserError
from scanbridge.data.labels.files import StructureFiles
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study

HEADER = "image,label,patient,split\n"


@pytest.fixture
def data(tmp_path):
    return blob_folder(tmp_path / "data", cases=8, shape=(8, 8, 4), names=["liver", "spleen"])


def row(number, *more):
    return ",".join([f"images/case{number}.nii.gz", f"labels/case{number}.nii.gz", *more]) + "\n"


def listed(folder, text, encoding="utf-8"):
    (folder / "cases.csv").write_bytes(text.encode(encoding))
    return folder / "cases.csv"


def uses(data):
    (splits,) = Study(data).splits().values()
    return {use: [case.name for case in cases] for use, cases in splits.items()}


def test_the_columns_win_over_guesses(data):
    cells = [("007", "test"), ("007", ""), ("7", "Val"), *((f"x{n}", "train") for n in range(5))]
    path = listed(data, HEADER + "".join(row(number, *own) for number, own in enumerate(cells)))
    assert uses(path) == {
        "test": ["case0", "case1"],
        "validation": ["case2"],
        "train": [f"case{n}" for n in range(3, 8)],
    }
    (domain,) = find_domains(path)
    assert (domain.name, [s.name for s in domain.structures]) == ("data", ["liver", "spleen"])
    assert [case.patient for case in domain.cases[:3]] == ["007", "007", "7"]
    assert not uses(listed(data, HEADER + "".join(row(n, "", "train") for n in range(8))))["test"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Image list,,,\n\n" + text.replace("\n", ",\n,,,\n"),
        lambda text: text.replace(HEADER, "Image path,Mask,Patient ID,Split\n").replace(",", " \t"),
    ],
)
def test_a_list_as_spreadsheets_save_it(data, change):
    text = HEADER + row(0, "Zoë", "train") + row(1, "1e3", "test")
    assert find_domains(listed(data, change(text))) == find_domains(listed(data, text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scan,label\n" + row(0), "no column called `image`"),
        (HEADER, "lists no scan"),
        (HEADER + row(0) + row(9), "line 3: there is no .*case9"),
        (HEADER + row(0) + row(0), "line 3: lists .* again"),
        (HEADER + row(0, "a", "tset"), "line 2: there is no split 'tset'"),
        (HEADER + row(0, "Smith", " J", "test"), "line 2: has more cells"),
        (HEADER + ",labels/case0.nii.gz\n", "line 2: lacks an image"),
        ("image,label,label 2\n" + row(0, "labels/case1.nii.gz"), "line 2: has several labels"),
        (HEADER + row(0, "Zoë"), "CSV UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(data, text, cause):
    with pytest.raises(UserError, match=cause):
        find_domains(listed(data, text, "cp1252"))


def test_further_columns_are_channels_and_structures(data):
    text = "image t2,image quality,flair,label liver,label spleen\n"
    text += "images/case0.nii.gz,good,images/case1.nii.gz,labels/case0.nii.gz,labels/case1.nii.gz\n"
    (case,) = find_inputs(listed(data, text))
    assert (case.channels, case.read(None).voxels.shape) == (("t2", "flair"), (2, 8, 8, 4))
    assert case.label == StructureFiles(
        ("liver", "spleen"), (data / "labels/case0.nii.gz", data / "labels/case1.nii.gz")
    )


def test_a_monai_datalist(data):
    entries = [{"image": [f"./images/case{n}.nii.gz"], "label": f"labels/case{n}.nii.gz"} for n in range(7)]
    content = {"labels": {"1": "a", "2": "b"}, "training": entries[:6], "test": ["images/case7.nii.gz"]}
    path = data / "datalist.json"
    path.write_text(json.dumps(content), encoding="utf-16")
    assert [s.name for s in find_domains(path)[0].structures] == ["a", "b"]
    assert len(uses(path)["test"]) == 2  # one to score is held out, since the listed one has no label
    path.write_text(json.dumps(content | {"validation": entries[6:]}))
    assert uses(path) == {"train": [f"case{n}" for n in range(6)], "validation": ["case6"], "test": ["case7"]}


def test_a_written_list_reads_back_to_the_same_cases_and_splits(data, tmp_path, capsys):
    for kind in ("images", "labels"):
        for number, name in enumerate(("=1+1", "-a, b", "007")):
            (data / kind / f"case{number}.nii.gz").rename(data / kind / f"{name}.nii.gz")
    other = tmp_path / "other"
    for number in range(3, 6):
        image, label = (voxels(data / kind / f"case{number}.nii.gz") for kind in ("images", "labels"))
        for name, array in {"t1": image, "t2": image + 1, "liver": label // 2, "spleen": label % 2}.items():
            save(other / ("test" if number == 3 else "train") / f"p{number}/{name}.nii.gz", array)
    for folders, path in (([data], data / "cases.csv"), ([data, other], tmp_path / "lists/both.csv")):
        run("check", *folders, "--list", path)
        assert [(d.name, d.cases, d.structures) for d in find_domains(path)] == [
            (d.name, d.cases, d.structures) for d in find_domains(folders)
        ]
        assert Study(path).splits() == Study(folders).splits()
    assert "may hold your edits" in failure(capsys, "check", data, "--list", data / "cases.csv")
