import gpu_check
import pytest


@pytest.mark.slow
def test_it_runs_on_a_cpu(vgg, capsys):
    assert gpu_check.main(["cpu"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.endswith("n/a |")]
    assert len(rows) == 8
    assert all(float(row[3]) > 0 for row in rows)


def test_a_missing_device_is_an_error(capsys):
    assert gpu_check.main(["cuda:99"]) == 1
    assert "not available" in capsys.readouterr().err
