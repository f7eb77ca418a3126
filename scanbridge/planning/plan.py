"""`plan.json`: a model's network, geometry, domains and labels. It is data, and the only home of users' text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, ValidationError, model_validator

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import PathLike, check_format, read_json, write_json
from scanbridge.common.stored import PLAN
from scanbridge.planning.contract import Geometry, PlanPart, Scaling
from scanbridge.planning.signature import Signature
from scanbridge.planning.upgrade import upgraded

FORMAT_VERSION = 4  # `upgraded` reads the earlier ones
EXAMPLE_PLAN = "docs/example_plan.json"
AUTO = "auto"  # in place of a domain's name: recognise it
SELF_AGREEMENT = 0.95  # of a network with itself in another view, on scans like those that it was trained on

MEASURED = {"usual_confidence": None, "held_out_dice": None}  # of each domain, once it is trained

Share = Annotated[float, Field(ge=0, le=1)]


def is_untrained(bundle_root: PathLike) -> bool:
    """Whether it is one of the installed bundles that hold configs alone, or a copy of one."""
    return (Path(bundle_root) / EXAMPLE_PLAN).is_file() and not (Path(bundle_root) / PLAN).is_file()


class NetworkPlan(PlanPart):
    name: str
    args: dict[str, Any] = Field(default_factory=dict)


class Appearance(PlanPart):
    """Mean and standard deviation of a domain's `appearance` features, by which its scans are recognised."""

    mean: list[float]
    spread: list[PositiveFloat]


class JudgePlan(PlanPart):
    """A second network for one domain, which has learned its masks afresh.

    Attributes:
        agreement: its mean Dice with the masks before and after the latest adaptation. Without that, it has not learned
            today's masks, and is not asked.
    """

    route: Annotated[int, Field(ge=1)]
    agreement: tuple[Share, Share] | None = None


class DomainPlan(PlanPart):
    """One modality or vendor.

    Attributes:
        route: the network's path for it. All domains share route 0 until adaptation gives a target its own.
        scaling: for each of the plan's channels, in their order.
        appearance: of the first channel.
        ambiguous: whether some of its training scans look like the model's other modality, so that none is refused.
        generation: 0 in the run that made the model. Each later run that adapts it gives its targets the next number.
        folder: a hash of the name of the folder that it was learned from, which may differ from its own name.
        picture_sides: the least and greatest square root of its pictures' areas, where pictures are scaled by that.
        corrected: whether its own route was fine-tuned on labels of its own.
        usual_confidence: the trained network's median `StructureConfidence.overall` on this domain's scans.
        held_out_dice: for each structure, what its route reached on the source's validation cases.
        marks: for a translator, boxes around what the scanner burns in: top, left, bottom and right, as shares.
        histogram: for a translator with a histogram step, the mean brightness at 256 evenly spaced quantiles.
    """

    name: str
    role: Literal["source", "target"]
    route: Annotated[int, Field(ge=0)] = 0
    scaling: dict[str, Scaling]
    appearance: Appearance
    ambiguous: bool = False
    generation: Annotated[int, Field(ge=0)] = 0
    folder: str | None = None
    picture_sides: tuple[PositiveFloat, PositiveFloat] | None = None
    corrected: bool = False
    usual_confidence: Share | None = None
    held_out_dice: list[Share] | None = None
    judge: JudgePlan | None = None
    marks: list[tuple[float, float, float, float]] = Field(default_factory=list)
    histogram: Annotated[list[float], Field(min_length=256, max_length=256)] | None = None

    @property
    def scalings(self) -> list[Scaling]:
        return list(self.scaling.values())

    @property
    def hounsfield(self) -> bool:
        """Of the first channel, by which its scans are recognised."""
        return self.scalings[0].hounsfield

    @property
    def judge_route(self) -> int | None:
        return self.judge.route if self.judge and self.judge.agreement else None

    @property
    def dice_if_agreed(self) -> list[float] | None:
        """Without a judge the second opinion is the network's own, whose usual differences are no errors."""
        usual = 1 if self.judge_route else SELF_AGREEMENT
        return self.held_out_dice and [min(1, dice / usual) for dice in self.held_out_dice]


class Plan(Signature):
    """All that a model knows besides its weights.

    Attributes:
        bundle: the installed bundle whose configs run it.
        oct: whether its scans are OCT B-scans.
        locator_route: in a cascade, the route that only locates the field. Otherwise each domain's own does that.
    """

    format_version: int = FORMAT_VERSION
    bundle: str
    task: Literal["segment", "translate"] = "segment"
    oct: bool = False
    network: NetworkPlan
    geometry: Geometry
    domains: Annotated[list[DomainPlan], Field(min_length=1)]
    locator_route: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _labels_fit_the_task(self) -> Plan:
        if self.is_translator == bool(self.labels):
            raise ValueError("a segmenter needs labels, and a translator has none")
        if self.geometry.field and not all(label.anatomy for label in self.labels):
            raise ValueError("a field is located by the structures' anatomy, so each label needs one")
        if any(len(domain.held_out_dice or self.labels) != len(self.labels) for domain in self.domains):
            raise ValueError("held_out_dice must have a value for each label")
        return self

    @model_validator(mode="after")
    def _each_channel_is_scaled(self) -> Plan:
        if any(tuple(domain.scaling) != self.channels for domain in self.domains):
            raise ValueError(f"each domain's scaling must list the channels {', '.join(self.channels)}")
        if self.is_translator and len(self.channels) > 1:
            raise ValueError("a translator takes one channel")
        return self

    @property
    def in_channels(self) -> int:
        """A 2D network takes the slices of one channel after those of another."""
        return len(self.channels) * (self.geometry.patch[0] if self.geometry.slab else 1)

    @property
    def is_translator(self) -> bool:
        return self.task == "translate"

    @property
    def sources(self) -> list[DomainPlan]:
        return [domain for domain in self.domains if domain.role == "source"]

    @property
    def targets(self) -> list[DomainPlan]:
        return [domain for domain in self.domains if domain.role == "target"]

    @property
    def extra_routes(self) -> int:
        return max(max(domain.route, domain.judge.route if domain.judge else 0) for domain in self.domains)

    @property
    def domain_names(self) -> list[str]:
        return [domain.name for domain in self.domains]

    @property
    def domain_choices(self) -> list[str]:
        return [AUTO, *self.domain_names]

    @property
    def generation(self) -> int:
        return max(domain.generation for domain in self.domains)

    def answering(self, among: Sequence[DomainPlan] | None = None) -> list[DomainPlan]:
        """Of domains of one modality, or of all, those that the model was last adapted to. Failing any, all of them."""
        ranks = {d.name: (d.generation, d.role == "target" or d.corrected) for d in among or self.domains}
        return [domain for domain in self.domains if ranks.get(domain.name) == max(ranks.values())]

    def chosen(self, choice: Any) -> str | None:
        """The domain name in a user's choice, or None where it is left to be recognised."""
        if choice is None or isinstance(choice, (list, tuple)):  # MONAI Label sends all choices when none is made
            return None
        return None if choice == AUTO and AUTO not in self.domain_names else str(choice)

    def domain(self, name: str, option: str = "--domain") -> DomainPlan:
        by_name = {domain.name: domain for domain in self.domains}
        if name not in by_name:
            raise UserError(f"{option}: the model knows no domain {name!r}. {suggestion(name, by_name)}")
        return by_name[name]

    def target(self, number: int | str) -> DomainPlan:
        """The domain that a stage works on: the target with this number, counted from 1, or any domain by name."""
        if isinstance(number, str):
            return self.domain(number, "target")
        if not 1 <= number <= len(self.targets):
            raise UserError(f"The plan has no target {number}. Give target_dir to the source training, which plans.")
        return self.targets[number - 1]

    def unadapted(self) -> Plan:
        """The plan with every domain on the source's route."""
        untrained = {"route": 0, "generation": 0, "corrected": False, "judge": None} | MEASURED
        domains = [domain.model_copy(update=untrained) for domain in self.domains]
        return self.model_copy(update={"domains": domains, "locator_route": None})

    def as_cascade(self) -> Plan:
        if self.geometry.dimensions == 2:
            raise UserError("A cascade locates structures in a body volume. Train on OCT and pictures without it.")
        domains = [domain.model_copy(update={"route": 1}) for domain in self.domains]
        return self.model_copy(update={"domains": domains, "locator_route": 0})

    def with_domain(self, name: str, **changes: Any) -> Plan:
        domains = [domain.model_copy(update=changes) if domain.name == name else domain for domain in self.domains]
        return self.model_copy(update={"domains": domains})

    def with_judge(self, number: int | str, is_wanted: bool) -> Plan:
        """The plan once a target's route is trained further, which outdates its judge. It keeps that one's route."""
        target = self.target(number)
        judge = JudgePlan(route=target.judge.route if target.judge else self.extra_routes + 1)
        return self.with_domain(target.name, judge=judge) if is_wanted or target.judge else self

    def with_judgement(self, route: int, agreement: tuple[float, float] | None) -> Plan:
        """Of the domain that has this route."""
        domain = next(domain for domain in self.domains if domain.route == route)
        if domain.judge is None or agreement is None:
            return self
        before, after = (round(each, 3) for each in agreement)
        return self.with_domain(domain.name, judge=JudgePlan(route=domain.judge.route, agreement=(before, after)))

    def as_trained(self) -> Plan:
        """Without what only says how to apply the model, and so changes no weight."""
        blank = {"ambiguous": False, "generation": 0, "picture_sides": None, "folder": None, "judge": None} | MEASURED
        return self.model_copy(update={"domains": [domain.model_copy(update=blank) for domain in self.domains]})

    def with_corrections(self, number: int | str, corrected: bool = True) -> Plan:
        """A corrected domain is among those that answer, whatever the model was adapted to since."""
        target = self.target(number)
        latest = max(domain.generation for domain in self.domains if domain.hounsfield == target.hounsfield)
        return self.with_domain(target.name, corrected=True, generation=latest) if corrected else self

    def has_own_route(self, domain: DomainPlan) -> bool:
        """In a cascade, all domains share route 1."""
        return domain.route > 0 and sum(other.route == domain.route for other in self.domains) == 1

    def with_own_route(self, number: int | str, **network_args: Any) -> Plan:
        """The plan once a target has a route of its own: the one it has, or the next."""
        target = self.target(number)
        route = target.route if self.has_own_route(target) else self.extra_routes + 1
        network = self.network.model_copy(update={"args": self.network.args | network_args})
        return self.with_domain(target.name, route=route).model_copy(update={"network": network})

    @classmethod
    def load(cls, path: Path) -> Plan:
        return cls.parsed(read_json(path), path)

    @classmethod
    def parsed(cls, content: dict[str, Any], path: Path) -> Plan:
        """A plan of any released format. `path` is the file that held it."""
        check_format(path, content, FORMAT_VERSION)
        return cls._validated(upgraded(content), path)

    @classmethod
    def of_bundle(cls, bundle_root: PathLike) -> Plan:
        """An installed bundle has no model of its own, and shows MONAI's checks an example."""
        path = Path(bundle_root) / (EXAMPLE_PLAN if is_untrained(bundle_root) else PLAN)
        if not path.is_file():
            raise UserError(f"{bundle_root}: has no {PLAN}, so it is not a trained bundle. Check bundle_root.")
        return cls.load(path)

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION} | self.model_dump(mode="json"))

    def overridden_by(self, path: Path) -> Plan:
        """This plan with a file's values in place of its own. The file may be a whole plan or any part of one."""
        content = read_json(path)
        check_format(path, {"format_version": FORMAT_VERSION} | content, FORMAT_VERSION)
        cts = [name for domain in self.domains for name, scaling in domain.scaling.items() if scaling.hounsfield]
        change = upgraded(content, (cts or self.channels)[0], self.geometry.patch)
        return self._validated(_merged(self.model_dump(mode="json"), change, path), path)

    @classmethod
    def _validated(cls, content: dict[str, Any], path: Path) -> Plan:
        try:
            return cls.model_validate(content | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}. Correct it.") from error


def _merged(base: Any, change: Any, path: Path) -> Any:
    """Objects merge by key, and lists of domains or labels by name."""
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merged(base.get(key), value, path) for key, value in change.items()}
    if isinstance(base, list) and isinstance(change, list) and base and all(isinstance(e, dict) for e in base + change):
        by_name = {entry["name"]: entry for entry in base}
        for entry in change:
            name = str(entry.get("name"))
            if name not in by_name:
                raise UserError(f"{path}: the data has no domain or label {name!r}. {suggestion(name, by_name)}")
            by_name[name] = _merged(by_name[name], entry, path)
        return list(by_name.values())
    return change
