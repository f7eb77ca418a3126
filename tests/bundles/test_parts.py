import re

import monai.bundle
import pytest
from helpers import read
from monai.bundle import ConfigWorkflow

from scanbridge import parts
from scanbridge.installed import BUNDLES
from scanbridge.runs import call_stack

CONFIGS = [file for file in BUNDLES.glob("*/configs/*.json") if file.name != "metadata.json"]


def named(files):
    return {name for file in files for name in re.findall(r"\bparts\.(\w+)", file.read_text())}


def test_configs_name_our_code_only_through_parts():
    for file in CONFIGS:
        assert not re.findall(r"\b(?:scanbridge\.(?!parts\b)|mmwhs_pnp\.|retouch_mdt\.|handlers#\d)", file.read_text())
    assert named(CONFIGS) == set(parts.__all__)
    assert all(callable(getattr(parts, name)) for name in parts.__all__)


def test_inference_and_evaluate_name_only_parts_that_stay():
    applying = {name for names in read(BUNDLES / "parts.json")["applying"].values() for name in names}
    assert named(file for file in CONFIGS if file.stem in ("inference", "evaluate")) == applying


def test_a_changed_monai_is_an_error_not_a_skipped_check(monkeypatch):
    config = str(BUNDLES / "pretrained/abdomen_mr_to_ct/configs/inference.json")

    def moved():
        """Stands for a `create_workflow` that `run` no longer calls."""

    moved.__module__ = monai.bundle.create_workflow.__module__
    monkeypatch.setattr(call_stack, "create_workflow", moved)
    with pytest.raises(RuntimeError) as raised:
        monai.bundle.run(config_file=config)
    assert isinstance(raised.value.__cause__, call_stack.MonaiChangedError)

    workflow = ConfigWorkflow(config, workflow_type=None, logging_file=False)
    del workflow.config_root_path
    with pytest.raises(RuntimeError) as raised:
        workflow.initialize()
    assert isinstance(raised.value.__cause__, call_stack.MonaiChangedError)
