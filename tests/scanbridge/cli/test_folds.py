import numpy as np
import pytest
from helpers import TINY, blob_folder, failure, read, run

from scanbridge.common.errors import UserError
from scanbridge.data.study import Study


@pytest.mark.parametrize("seed", range(5))
def test_folds_share_out_whole_patients_evenly(tmp_path, seed):
    random = np.random.default_rng(seed)
    count, scans = int(random.integers(2, 6)), random.integers(1, 4, 11)
    names = [f"patient{patient}_{scan}" for patient, most in enumerate(scans) for scan in range(most)]
    for name in names:
        (tmp_path / f"{name}.nii").touch()
    folds = [Study(None, tmp_path, fold=f"{k}/{count}").targets[0].part("test") for k in range(1, count + 1)]
    assert sorted(case.name for fold in folds for case in fold) == sorted(names)
    assert sum(len({case.name.split("_")[0] for case in fold}) for fold in folds) == 11
    assert np.ptp([len(fold) for fold in folds]) <= 3


@pytest.mark.parametrize(("fold", "cause"), [("0/5", "counts from 1"), ("1/1", "at least 2"), ("1/4", "3 patients")])
def test_a_fold_that_cannot_be_is_refused(tmp_path, fold, cause):
    with pytest.raises(UserError, match=cause):
        Study(blob_folder(tmp_path), fold=fold).splits()


def test_pooling_scores_each_case_once_with_the_run_that_held_it_out(tmp_path, capsys):
    data, runs = blob_folder(tmp_path / "a", cases=4), [tmp_path / f"fold{number}" for number in (1, 2, 3)]
    expected = []
    for number, out in enumerate(runs, start=1):
        run("train", "--source", data, "--fold", f"{number}/3", "--out", out, "--steps", 3, *TINY)
        expected += [row | {"run": out.name} for row in read(out / "metrics.json")["domains"]["a"]["after"]["cases"]]
    run("evaluate", *runs, data, "--out", tmp_path / "pooled")
    pooled = read(tmp_path / "pooled/metrics.json")
    assert pooled["cases"] == expected
    assert pooled["summary"]["a"]["all"]["mean"]["cases"] == 4
    assert not any(row["labels_trained_on"] for row in expected)

    run("evaluate", *runs[:2], data, "--out", tmp_path / "two")
    assert "1 labelled cases, such as case" in capsys.readouterr().err
    assert "Give each fold once" in failure(capsys, "evaluate", runs[0], runs[0], data, "--out", tmp_path / "same")
    assert "--fold 1/3, not 2/3" in failure(
        capsys, "train", "--source", data, "--fold", "2/3", "--out", runs[0], "--steps", 3, *TINY
    )
