import pytest
import suite
from helpers import blob_folder, read


@pytest.mark.slow
def test_the_three_models_share_a_grid_and_a_budget_and_the_table_holds_their_scores(tmp_path):
    for seed, name in enumerate(("mr", "ct")):
        folder = blob_folder(tmp_path / "data/abdomen" / name, seed=seed, ct=name == "ct")
        for kind in ("images", "labels"):
            (folder / f"{kind}Ts").mkdir()
            (folder / kind / "case2.nii.gz").rename(folder / f"{kind}Ts/case2.nii.gz")
            (folder / kind).rename(folder / f"{kind}Tr")
    command = [str(tmp_path / "data"), "--out", str(tmp_path / "out"), "--pairs", "abdomen-mr-ct", "--steps", "8"]
    command += ["--split", "test", "--set", "patch=32", "rounds=1"]
    assert suite.main(command) == 0
    table = (tmp_path / "out/table-test.md").read_text(encoding="utf-8")
    runs = [tmp_path / "out/abdomen-mr-ct/seed-0" / cell for cell in suite.HEADINGS]
    plans = [read(run / "bundle/plan.json") for run in runs]
    assert all(plan[part] == plans[0][part] for plan in plans for part in ("geometry", "network"))
    assert [plan["domains"][0]["name"] for plan in plans] == ["source", "source", "target"]
    assert {sum(read(run / "run.json")["steps"].values()) for run in runs} == {8}
    for run, cell in zip(runs, table.splitlines()[-1].split("|")[2:], strict=False):
        scores = read(run / "scores-test/metrics.json")
        assert {row["case"] for row in scores["cases"]} == {"case2"}
        assert cell.split()[0] == f"{scores['summary']['target']['as_segmented']['mean']['dice']['mean']:.1f}"

    assert suite.main(command) == 0
    assert (tmp_path / "out/table-test.md").read_text(encoding="utf-8") == table
