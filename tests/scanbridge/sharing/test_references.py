import pytest
from helpers import read

from scanbridge.sharing.references import references_of

LOOKS = {"appearance#share": 0.9, "appearance#curves": 0.7, "appearance#convolutions": 0.3}
MILD = {"looks#share": 0.6, "looks#curves": 0, "looks#structures": 0, "looks#convolutions": 0}


@pytest.mark.parametrize(
    ("network", "stages", "authors"),
    [
        ("unet", {"train": MILD}, ["Ronneberger"]),
        ("hrnet", {"train": LOOKS | {"appearance#share": 0}}, ["Wang"]),
        (
            "convnext",
            {"train": LOOKS, "adapt-1": LOOKS | {"target_looks#hide": 0.5}},
            ["Liu", "Su", "Ouyang", "Hoyer"],
        ),
        ("dilated", {"train": {}, "adapt-1": {"mask_ratio": 0.3}}, ["Dou"]),
        ("dilated", {"train": {}, "adapt-1": {"reversal": 1.0}}, ["Dou", "Ganin"]),
        ("cyclegan", {"translator": {}}, ["Zhu"]),
        ("my.own.Network", {"train": {}}, []),
    ],
)
def test_only_what_was_used_is_cited(network, stages, authors):
    cited = references_of(network, [{"stage": name, "settings": settings} for name, settings in stages.items()])
    assert [reference.split(": ")[1].split()[0] for reference in cited] == authors


def test_a_runs_card_and_metadata_cite_the_same(adapted):
    cited = read(adapted / "bundle/configs/metadata.json")["references"]
    assert cited == ["PnP-AdaNet: Dou et al., arXiv 1812.07907"]
    assert (adapted / "bundle/docs/README.md").read_text(encoding="utf-8").endswith(f"## References\n\n- {cited[0]}\n")
