"""Plan the run of a model that the user has built, so that it is checked, attacked and saved as any other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from accelerate import Accelerator

from dvpf.data.labels import class_key, read_classes
from dvpf.data.readers import Data, read_tables
from dvpf.data.screening import is_unit
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing
from dvpf.inference.releasing import as_input_of
from dvpf.migrations import RECIPE_FORMAT
from dvpf.models.batch import Task
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel
from dvpf.training.config import FitConfig
from dvpf.training.gathering import Sources
from dvpf.training.planning import Choice, Initialisation, Method, Plan, make_plan
from dvpf.training.recipes import Settings
from dvpf.training.request import Request
from dvpf.training.run import Run
from dvpf.training.run_folder import training_rows_of
from dvpf.training.training_arguments import FunnelTrainingArguments
from dvpf.training.training_data import TrainingData
from dvpf_gallery.fitted import row_fingerprints


@dataclass(frozen=True, kw_only=True)
class GivenConfig(FitConfig):
    """Stands in for a recipe, whose part the model's config and the trainer's arguments play."""

    projects = False
    trains_encoder = True

    select: Literal["last", "attackers"] = "last"
    bins: int = 0
    beta: float | None = None
    given: Any = None  # the model
    args: Any = None

    def to_settings(self) -> Settings:
        model = self.given
        settings = {name: value for name, value in model.config.settings().items() if name != "parts"}
        frozen = [name for name, weights in model.named_parameters() if not weights.requires_grad]
        of_the_model = {"model": self.model, "replaced_parts": self.replaced_parts, "frozen_weights": frozen}
        return {"format_version": RECIPE_FORMAT, **of_the_model, **settings, **self.args.settings()}

    def to_yaml(self) -> str:
        return ""

    @property
    def trained_as(self) -> str:
        return self.model

    def describe(self) -> str:
        own = f", with your own {', '.join(self.replaced_parts)}" if self.replaced_parts else ""
        return f"{self.given.title}{own}."

    @property
    def weight_names(self) -> tuple[str, ...]:
        return tuple(self.given.config.weight_names)

    @property
    def replaced_parts(self) -> tuple[str, ...]:
        return tuple(self.given.replaced_parts())

    @property
    def uses_sensitive(self) -> bool:
        return bool(self.given.config.uses_sensitive)

    def is_chosen_on_purpose(self, request: Request) -> bool:
        return True

    def continued_from(self, earlier: FunnelBase) -> Self:
        return self


@dataclass(frozen=True, kw_only=True)
class GivenFunnel(Initialisation):
    """The model's own funnel, which is trained in place."""

    given: FunnelBase
    seen: np.ndarray | None  # the fingerprints of the rows that it has met before
    has_seen_no_others: bool

    def earlier_rows(self) -> np.ndarray | None:
        return self.seen

    def knows_earlier_rows(self) -> bool:
        return self.has_seen_no_others

    def identifiers(self) -> dict[str, str | int | None]:
        """Return none: a checkpoint holds every weight, so a resumed run may be given a newly built model."""
        return {}

    def funnel(self, config: FitConfig, data: TrainingData) -> FunnelBase:
        if self.earlier is None and not self.given.takes_images:  # now, or a resumed run would round differently
            self.given.config.normalizes_input = bool(is_unit(np.array(data.lengths)).all())
        return self.given.to(data.device)


def _names_of_columns(task: Task) -> dict[str, tuple[str, ...]]:
    """Return the names that each column may have: the config's, or that of its argument to `forward`."""
    others = ("sensitive_labels",) if len(task.sensitive) == 1 else ()
    kept = {task.utility: (task.utility, "labels", "label")} if task.utility else {}
    return {name: (name, *others) for name in task.sensitive} | kept


def _with_config_names(table: Table, task: Task) -> Table:
    columns = dict(table.columns)
    for name, names in _names_of_columns(task).items():
        if not table.find(name):
            columns[name] = table.column(next(filter(table.find, names), name))
    return replace(table, columns=columns)


def _declared_names(dataset: Data, names: tuple[str, ...]) -> list[str] | None:
    """Return the classes of a `ClassLabel`, in the order of the numbers that the user sees."""
    features = getattr(dataset, "features", None) or {}
    return next((getattr(features[name], "names", None) for name in names if name in features), None)


def _classes_in_data(
    column: str, stated: int | list[str], declared: list[str] | None, tables: list[Table]
) -> list[str]:
    """Return the data's names for the model's class numbers."""
    found = read_classes(tables, column).classes
    count = stated if isinstance(stated, int) else len(stated)
    numbers = [str(number) for number in range(count)]
    choices = [declared or [], numbers, found] if isinstance(stated, int) else [list(map(str, stated)), numbers]
    for names in choices:
        if len(names) == count and set(map(class_key, found)) <= set(map(class_key, names)):
            return names
    wanted = f"{count} classes" if isinstance(stated, int) else f"the classes {listing(stated)}"
    raise DvpfError(
        f"The config gives {column} {wanted}, but the data has {len(found)}: {listing(found)}. "
        "State the data's classes in the config, by their number or their names."
    )


@dataclass(frozen=True, kw_only=True)
class GivenData:
    """The trainer's data sets. They are read once, since a stream may give its rows only once."""

    training: list[Table]
    validation: list[Table]
    declared: dict[str, list[str] | None]
    identity: str | None
    given: tuple[Data, Data]

    def is_of(self, training: Data, validation: Data) -> bool:
        return self.given[0] is training and self.given[1] is validation

    @classmethod
    def read(
        cls, model: VariationalModel, training: Data, validation: Data, column: str | None, identity: str | None
    ) -> Self:
        declared = {
            name: _declared_names(training, names) for name, names in _names_of_columns(model.config.task).items()
        }
        given = training, validation
        training, validation = (tables_for(model, data, column) for data in given)
        if not training:
            raise DvpfError(
                "Give the training rows as train_dataset. Validation needs them too, since attackers hold them."
            )
        return cls(training=training, validation=validation, declared=declared, identity=identity, given=given)


def tables_for(model: VariationalModel, data: Data, column: str | None) -> list[Table]:
    task = model.config.task
    tables = read_tables(data, column, label_name=next(iter(task.classes)))  # the label of (x, label) pairs
    return [as_input_of(model.funnel, _with_config_names(table, task)) for table in tables]


def _settle(config: GivenConfig, plan: Plan) -> tuple[GivenConfig, TrainingData]:
    """Validation rows that choose no weights stay fit for an audit, so they do not count as training rows."""
    if config.args.metric_for_best_model is not None or not plan.sources.validation:
        return config, plan.data
    fingerprints = np.concatenate([row_fingerprints(batch.x.numpy()) for batch in plan.data.source.in_order()])
    return config, replace(plan.data, fingerprints=np.unique(fingerprints))


def plan_for(
    model: VariationalModel,
    args: FunnelTrainingArguments,
    data: GivenData,
    train: Callable[[Run], None],
    accelerator: Accelerator,
    spool: Callable[[], Path],
) -> Plan:
    """Return the plan whose fit is `train`."""
    funnel, task, tables = model.funnel, model.config.task, [*data.training, *data.validation]
    stated = model.config.sensitive | (model.config.utility or {})
    classes = {name: _classes_in_data(name, stated[name], data.declared[name], tables) for name in stated}
    model.name_classes({name: classes[name] for name in stated if isinstance(stated[name], int)})
    request = Request(
        sensitive=list(task.sensitive), utility=task.utility, identity=data.identity, seed=args.seed, classes=classes
    )
    weights = {name: getattr(model.config, name) for name in model.config.weight_names}
    config = GivenConfig(model=model.config.model_type or model.title, given=model, args=args, **weights)

    def fit(config: GivenConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
        train(run)
        return funnel

    sources = Sources(labelled=data.training, validation=data.validation, unlabelled=[], verification=[])
    seen, are_all = training_rows_of(funnel)
    initialisation = GivenFunnel(
        given=funnel,
        seen=seen,
        has_seen_no_others=are_all or not (funnel.config.trained_on or funnel.name_or_path),
        earlier=funnel if funnel.config.trained_on else None,
        backbone_record=(funnel.config.provenance or {}).get("backbone") or sources.checked_stamp().get("backbone"),
        image_size=data.training[0].image_size,
    )
    choice = Choice(Method(GivenConfig, fit, _settle), config, stated={}, recipe_name="custom")
    return make_plan(request, choice, sources, initialisation, accelerator, spool)
