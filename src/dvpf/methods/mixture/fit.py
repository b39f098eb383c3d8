"""Fit the mixture funnel. docs/method.md gives the reasons for each step."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from dvpf.methods.linear.fit import refine
from dvpf.methods.linear.projection import check_width, project
from dvpf.methods.mixture.config import MixtureConfig
from dvpf.methods.mixture.fold import fold, fold_cells, resized
from dvpf.methods.mixture.projector import Projector
from dvpf.methods.mixture.width import measure_width, narrowed, tabulate, with_a_tmr
from dvpf.methods.variational.fit import train
from dvpf.models.release import FunnelBase
from dvpf.runtime import say
from dvpf.training.planning import Plan
from dvpf.training.run import Run
from dvpf.training.selection import Selector
from dvpf.training.training_data import TrainingData

_BASELINE = "yardstick"  # as run.json names the projection that matches only the classes' moments


def settle(config: MixtureConfig, plan: Plan) -> tuple[MixtureConfig, TrainingData]:
    """Keep the widest directions, and decide whether Z's width can be measured or must be a share of them."""
    data = narrowed(config, plan.data)
    if config.measures_width:
        data, verifies = with_a_tmr(config, data, checks_for_topics=True)
        if not verifies and plan.earlier is None:
            config = config.at_a_share(plan.choice.stated)
            data = narrowed(config, data)
    if plan.earlier is None:
        check_width(config.usual_width(data), data)
    return replace(config, epochs=config.epochs_on(data, plan.accelerator)), data


def fit(config: MixtureConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    """Fit the encoder from statistics, and then train the networks behind it."""
    encoder = run.remembered(lambda: _fit_encoder(config, funnel, run))
    train(config, config.model_around(encoder, run.data.task), run)
    return encoder


def _fit_encoder(config: MixtureConfig, funnel: FunnelBase, run: Run) -> FunnelBase:
    data, projector = run.data, Projector(config, run)
    if run.earlier is not None:  # it keeps its scaling and its fold
        return projector.again(funnel) if config.epochs else funnel

    # 1. Centre X, and keep the working rank's directions.
    funnel.set_scaling(data.principal.center, data.principal.basis)

    # 2. Lay the Gaussian cells on top of each other. With too few rows for that, this is the funnel as it was.
    folded = fold(config, funnel, run)

    # 3. Project to where the classes' mixtures are closest, and refine the result if it is a linear map.
    if not config.measures_width:
        funnel = _refined(config, _best_at_a_share(config, funnel, folded, projector, run), run)
    elif config.latent_dim is not None:
        funnel = _refined(config, projector.project(folded, config.latent_dim), run)
    else:
        # A fold hides more and costs more, so it is given up if no width verifies well enough behind it.
        designs = [folded, funnel] if folded is not funnel and config.cells is None else [folded]
        measured = measure_width(config, designs, projector, run)
        funnel = _refined(config, measured.funnel, run, measured.allows)

    # 4. Measure wider and narrower funnels too, for the table with which training ends.
    is_baseline = run.notes.get("contest", {}).get("chosen") == _BASELINE
    tabulate(config, funnel, partial(_baseline, config, run) if is_baseline else projector.project, run)
    return projector.with_all_photos(funnel)


def _baseline(config: MixtureConfig, run: Run, funnel: FunnelBase, width: int) -> FunnelBase:
    """Return a copy of a funnel without a fold, projected to where only the classes' moments agree."""
    return project(resized(funnel, type(funnel), latent_dim=width), run.data, config.projection)


def _refined(
    config: MixtureConfig, funnel: FunnelBase, run: Run, allows: Callable[[FunnelBase], bool] = lambda funnel: True
) -> FunnelBase:
    """Return a linear map after the linear funnel's gradient steps, if `allows` accepts it. A fold gets none.

    With too few rows for a fold, the neighbour vote is the strongest attacker, and cells say little about it.
    """
    validation = run.data.validation
    if run.data.enrolled:  # the steps see only the public rows, and would undo the aim at these
        return funnel
    if not (config.refinement_updates and config.epochs) or funnel.linear_map() is None or validation is None:
        return funnel
    # The linear funnel's own start is the bar, so that the result neither keeps nor hides less than that funnel.
    bar = validation.score(_baseline(config, run, funnel, funnel.config.latent_dim))
    refined = copy.deepcopy(funnel)
    with run.aside() as aside:
        refine(config.of_the_refinement(), refined, aside, enough_utility=bar.utility)
    if not allows(refined):
        return funnel
    run.notes["refinement"] = {"candidates": aside.progress.candidates, "chosen": aside.progress.chosen}
    return refined


def _designs_at_a_share(
    config: MixtureConfig, scaled: FunnelBase, folded: FunnelBase, data: TrainingData
) -> dict[str, tuple[FunnelBase, int]]:
    """Return each candidate's funnel before its projection, and its width: the folds from wide to narrow, then none."""
    sizes, cells, width = config.sizes, fold_cells(config, data), config.usual_width(data)
    designs = {}
    if cells:
        by_full_fold = sizes.widening_with_many_strata if data.strata >= sizes.many_strata else sizes.widening
        widening = 1 + by_full_fold * min(cells / sizes.most_cells, 1) ** 0.5
        widest = config.latent_dim or config.width_for(min(config.usual_share(data) * widening, 1), data)
        designs = {f"fold at width {own}": (folded, own) for own in (widest, (widest + width) // 2)}
    if not cells or config.cells is None:
        designs[f"linear map at width {width}"] = (scaled, width)
    return designs


def _best_at_a_share(
    config: MixtureConfig, scaled: FunnelBase, folded: FunnelBase, projector: Projector, run: Run
) -> FunnelBase:
    """Return the first candidate that fresh attackers find no worse than the baseline, for rows that do not verify."""
    validation, check = run.data.validation, config.check
    designs = _designs_at_a_share(config, scaled, folded, run.data)
    *challengers, last = designs
    guards_utility = config.cells is None and config.alpha <= 1  # whoever asks for more hiding accepts its cost

    @cache
    def fitted(name: str) -> FunnelBase:
        if name == _BASELINE:
            return _baseline(config, run, scaled, scaled.config.latent_dim)
        return projector.project(*designs[name])

    if validation is None or run.data.enrolled or not (challengers or guards_utility):
        return fitted(next(iter(designs)))
    selector = Selector[str](lambda name: validation.informed_score(fitted(name)))
    baseline, chosen = selector.score(_BASELINE), last
    for name in challengers:
        if selector.score(name).utility < baseline.utility - check.utility_tie:  # a narrower fold would keep less still
            say(f"On the validation rows, the {name} keeps less than a plain projection.")
            break
        if selector.score(name).excess <= baseline.excess + check.leakage_tie:
            chosen = name
            break
        say(f"On the validation rows, the {name} leaks more than a plain projection.")
    if chosen == last and guards_utility and selector.score(last).utility < baseline.utility - check.most_utility_lost:
        say(f"On the validation rows, the {last} keeps less than a plain projection, which is used instead.")
        chosen = _BASELINE
    run.notes["contest"] = {"chosen": chosen, "tried": {name: one.to_json() for name, one in selector.scores.items()}}
    return fitted(chosen)
