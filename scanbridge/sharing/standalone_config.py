"""A standalone bundle's `inference.json`. It holds the plan's numbers, and none of its names."""

from __future__ import annotations

from typing import Any

from scanbridge.io.scan import COLOURS
from scanbridge.planning.catalogue import stride_of
from scanbridge.planning.contract import AXCODES
from scanbridge.planning.field import usual_places
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.portable.scaling import WINDOW_RANGE

Config = dict[str, Any]


def inference_config(plan: Plan, domain: DomainPlan, network_def: Config) -> Config:
    return {
        "_comment_bundle_root": "`monai.bundle run` puts the folder of the bundle that it runs at this place.",
        "bundle_root": "$sys.path[1]",
        "dataset_dir": None,
        "output_dir": "masks",
        **({"check_units": True} if _ct_channels(domain) else {}),
        **({"picture_side": plan.geometry.picture_side} if plan.geometry.picture_side else {}),
        "device": "$torch.device('cuda' if torch.cuda.is_available() else 'cpu')",
        "imports": ["$import os", "$import sys"],
        "network_def": network_def,
        "network": "$@network_def.to(@device)",
        "preprocessing": part("Compose", transforms=_preprocessing(plan, domain)),
        "scans": part(
            "scripts.reading.list_scans",
            dataset_dir="@dataset_dir",
            several_channels=plan.channel_choice.most_files > 1,
        ),
        "dataset": part("Dataset", data="@scans", transform="@preprocessing"),
        "dataloader": part("DataLoader", dataset="@dataset", batch_size=1),
        "inferer": _inferer(plan),
        "postprocessing": part("Compose", transforms=_postprocessing(plan)),
        "_comment_saving": "MONAI Label leaves this out, and serves the channel indices that the metadata names.",
        "saving": part("Compose", transforms=_saving(plan)),
        "handlers": [
            part(
                "CheckpointLoader",
                load_path="$os.path.join(@bundle_root, 'models', 'model.pt')",
                load_dict={"model": "@network"},
            )
        ],
        "evaluator": part(
            "SupervisedEvaluator",
            device="@device",
            val_data_loader="@dataloader",
            network="@network",
            inferer="@inferer",
            postprocessing="$monai.transforms.Compose([@postprocessing, @saving])",
            val_handlers="@handlers",
        ),
        "run": [part("scripts.reading.require_scans", scans="@scans"), "$@evaluator.run()"],
    }


def part(target: str, **arguments: Any) -> Config:
    return {"_target_": target, **arguments}


def _preprocessing(plan: Plan, domain: DomainPlan) -> list[Config]:
    geometry, stored = plan.geometry, plan.stored_channels
    loading = {"keys": "image", "ensure_channel_first": True}
    channels = {"stored": len(stored), "used": plan.channel_choice.positions(stored)} if stored else {}
    units = part("scripts.reading.RequireHounsfieldd", channels=_ct_channels(domain), _disabled_="$not @check_units")
    grid = geometry.model_dump(include={"spacing", "unit", "dimensions"})
    grid["picture_side"] = "@picture_side" if geometry.picture_side else None
    return [
        part("LoadImaged", **loading)
        if geometry.unit == "mm"
        else part("scripts.reading.LoadPictured", colour=stored == COLOURS, **loading),
        part("scripts.reading.TakeChannelsd", **channels),
        *([units] if _ct_channels(domain) else []),
        part("Orientationd", keys="image", axcodes=AXCODES[geometry.plane], labels=None)
        if geometry.plane
        else part("scripts.transforms.OrientAsStoredd"),
        _scaling(domain),
        part("scripts.transforms.ResampleToGridd", **grid),
    ]


def _ct_channels(domain: DomainPlan) -> list[int]:
    return [channel for channel, scaling in enumerate(domain.scalings) if scaling.hounsfield]


def _scaling(domain: DomainPlan) -> Config:
    window, *others = {scaling.window for scaling in domain.scalings}
    if window and not others:
        limits = dict(zip(("a_min", "a_max", "b_min", "b_max"), (*window, *WINDOW_RANGE), strict=True))
        return part("ScaleIntensityRanged", keys="image", **limits, clip=True)
    scalings = [scaling.model_dump(include={"window", "by_tissue"}) for scaling in domain.scalings]
    return part("scripts.transforms.ScaleChannelsd", scalings=scalings)


def _inferer(plan: Plan) -> Config:
    geometry = plan.geometry
    inferer = part("scripts.inferer.SlabInferer", patch=geometry.patch, stride=stride_of(plan))
    if geometry.field is None:
        return inferer
    structures = [place._asdict() for place in usual_places(plan.labels)]
    return inferer | {"field": geometry.field_voxels, "spacing": geometry.spacing, "structures": structures}


def _postprocessing(plan: Plan) -> list[Config]:
    plane = plan.geometry.plane
    steps = [part("scripts.transforms.MaskOnInputGridd", axcodes=AXCODES[plane] if plane else None)]
    if whole := [channel for channel, label in enumerate(plan.labels, start=1) if label.usual.one_piece]:
        steps.append(part("KeepLargestConnectedComponentd", keys="pred", applied_labels=whole, is_onehot=False))
    return steps


def _saving(plan: Plan) -> list[Config]:
    values, channels = plan.label_values.tolist(), list(range(plan.classes))
    save = part(
        "SaveImaged",
        keys="pred",
        output_dir="@output_dir",
        output_postfix="seg",
        output_ext=part("scripts.reading.mask_suffix", scans="@scans"),
        output_dtype=f"$np.{plan.label_values.dtype.name}",
        separate_folder=False,
    )
    mapping = part("MapLabelValued", keys="pred", orig_labels=channels, target_labels=values)
    return [save] if values == channels else [mapping, save]
