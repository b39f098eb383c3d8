import json

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModel

import dvpf
from dvpf.audit.similarity import close_pairs_kept, second_views
from dvpf.data import batches
from dvpf.data.readers import read_table
from dvpf.objectives import terms
from dvpf.objectives.moments import ClassMoments, MomentFitter
from dvpf.training.projection import moment_projection
from dvpf.training.selection import improves
from dvpf.training.stepper import Stepper
from support import TINY, people, pictures, same_weights, write_job

QUICK = {"extends": "default", "iterations": 12, "batch_size": 256}


def record(folder):
    return json.loads((folder / "run.json").read_text())


def test_a_run_holds_the_funnel_its_networks_recipe_and_losses(run, tmp_path):
    assert type(AutoModel.from_pretrained(run, subfolder="utility_decoder")).__name__ == "UtilityDecoder"
    lines = [json.loads(line) for line in (run / "losses.jsonl").read_text().splitlines()]
    assert len(lines) == 8 and sum(key.startswith("loss/") for key in lines[0]) == 6
    again = dvpf.train(people(), "group", recipe=run / "recipe.yaml", log_with="tensorboard", output_dir=tmp_path)
    assert same_weights(again, AutoModel.from_pretrained(run))
    assert list((tmp_path / "logs").rglob("events.*"))
    assert not same_weights(again, dvpf.train(people(), "group", recipe=run / "recipe.yaml", seed=1))


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("kind", ["vectors", "images"])
@pytest.mark.parametrize(
    ("model", "keeps"),
    [("dispf", False), ("dispf", True), ("genpf", False), ("genpf", True), ("vib", True), ("club", True)],
)
def test_every_model_trains_on_every_input(recipe, kind, model, keeps):
    data, hidden, kept = (people(), "group", "task") if kind == "vectors" else (pictures(), "color", "shape")
    funnel = dvpf.train(
        data, hidden, utility=kept if keeps else None, model=model, recipe=recipe, epochs=1, latent_dim=3
    )
    z = dvpf.apply(funnel, data)
    assert z.shape == (len(data[hidden]), 3) and z.std(0).min() > 0


def test_projection_equalises_means_and_covariances():
    torch.manual_seed(0)
    classes = [torch.randn(20_000, 8) * torch.tensor([2.0, 2, 0.5, 0.5, 1, 1, 1, 1]) ** sign + sign for sign in (1, -1)]
    fitters = [MomentFitter() for _ in range(3)]
    for fitter, x in zip(fitters, [*classes, torch.cat(classes)], strict=True):
        for chunk in x.split(7000):
            fitter.update(chunk)
    torch.testing.assert_close(fitters[0].covariance.float(), classes[0].T.cov(), atol=1e-4, rtol=1e-4)
    B = moment_projection(ClassMoments.of(fitters[2].covariance, [fitters[:2]]), 4)
    first, second = (x @ B.T for x in classes)
    torch.testing.assert_close(B @ B.T, torch.eye(4), atol=1e-5, rtol=0)
    assert (first.mean(0) - second.mean(0)).abs().max() < 1e-3
    assert (first.T.cov() - second.T.cov()).abs().max() < 0.1


@pytest.mark.parametrize("disguise", ["none", "times 1000", "rotated into more dimensions"])
def test_the_default_hides_the_group_whatever_the_coordinates(disguise):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((30, 12)))[0].T
    matrix = {"none": np.eye(12), "times 1000": 1000 * np.eye(12)}.get(disguise, rotation)
    seen, unseen = (
        {**rows, "embedding": rows["embedding"] @ matrix} for rows in (people(2000), people(700, 1, seed=1))
    )
    funnel = dvpf.train(seen, "group", recipe=QUICK)
    assert funnel.config.rank == 12
    assert (
        dvpf.load_metric("leakage").compute(predictions=dvpf.apply(funnel, unseen), references=unseen["group"] == "a")[
            "strongest"
        ]
        < 0.6
    )


def test_selection_never_ends_worse_than_the_start(tmp_path):
    ruinous = {**QUICK, "encoder_learning_rate": 1.0, "weights": {"leakage": {"moments": 0}}}
    ruined = dvpf.train(people(1500), "group", recipe=ruinous, output_dir=tmp_path)
    assert record(tmp_path)["chosen"] == 0
    assert same_weights(ruined, dvpf.train(people(1500), "group", recipe=QUICK, epochs=0))
    start = {"utility": 0.9, "excess": 0.2, "mean_excess": 0.2}
    assert improves({**start, "excess": 0.1, "mean_excess": 0.1}, start, start)
    assert not improves({"utility": 0.8, "excess": 0, "mean_excess": 0}, start, start)


def test_several_attributes_and_a_source_that_lacks_one(tmp_path):
    second = {name: values for name, values in people(600, seed=1).items() if name != "task"}
    funnel = dvpf.train([people(1500), second], ["group", "task"], recipe=QUICK, output_dir=tmp_path)
    unseen = people(1000, 1, seed=2)
    z = dvpf.apply(funnel, unseen)
    for name in ("group", "task"):
        assert LogisticRegression().fit(z[:500], unseen[name][:500]).score(z[500:], unseen[name][500:]) < 0.6
    assert record(tmp_path)["validation"]["leakage"].keys() == {"group", "task"}


def test_max_leakage_returns_a_funnel_within_the_limit(tmp_path):
    dvpf.train(people(500), "group", validation=people(400, 1, seed=1), epochs=0, max_leakage=0.1, output_dir=tmp_path)
    trials = record(tmp_path)["search"]["trials"]
    assert record(tmp_path)["validation"]["excess"] <= 0.1
    assert record(tmp_path)["validation"]["utility"] == max(t["utility"] for t in trials if t["excess"] <= 0.1)


def test_an_unreachable_limit_is_an_error_that_shows_the_best_found(tmp_path):
    rows = people(200, 1, width=4)
    rows["embedding"] *= np.where(rows["group"] == "a", 1, 30)[:, None]
    with pytest.raises(dvpf.DvpfError, match=r"No funnel stayed within 5\.0 points"):
        dvpf.train(rows, "group", epochs=0, max_leakage=0.05, output_dir=tmp_path)
    assert (tmp_path / "best_found/config.json").exists() and not (tmp_path / "config.json").exists()


def test_init_from_goes_on_from_the_weights_and_the_alpha(run, tmp_path):
    options = {"model": "genpf", "recipe": TINY, "init_from": run}
    assert same_weights(dvpf.train(people(), "group", epochs=0, **options), AutoModel.from_pretrained(run))
    dvpf.train(people(), "group", alpha=2, output_dir=tmp_path, **options)
    alphas = [json.loads(line)["alpha"] for line in (tmp_path / "losses.jsonl").read_text().splitlines()]
    assert 1 < alphas[0] < alphas[-1] == 2
    private = dvpf.train(people(), "group", epochs=0, epsilon=4, delta=1e-5, **options)
    assert private.config.privacy_noise > 0 and private.fingerprint() != AutoModel.from_pretrained(run).fingerprint()


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    calls, real = iter(range(1000)), terms.utility_loss
    monkeypatch.setattr(terms, "utility_loss", lambda it: real(it) * (float("nan") if next(calls) > 55 else 1))
    with pytest.raises(dvpf.DvpfError, match="funnel loss became NaN or infinite at update 57"):
        dvpf.train(people(), "group", recipe=TINY, epochs=20, output_dir=tmp_path)
    assert np.isfinite(dvpf.apply(tmp_path / "last_good", people())).all()
    assert record(tmp_path / "last_good")["history"][-1]["epoch"] == 13
    assert not (tmp_path / "config.json").exists()


def test_a_failed_run_without_a_folder_does_not_promise_files(monkeypatch):
    calls, real = iter(range(1000)), terms.utility_loss
    monkeypatch.setattr(terms, "utility_loss", lambda it: real(it) * (float("nan") if next(calls) > 55 else 1))
    with pytest.raises(dvpf.DvpfError, match=r"NaN.*Nothing was kept"):
        dvpf.train(people(), "group", recipe=TINY, epochs=20)


def test_accumulating_two_batches_halves_every_optimizers_steps(monkeypatch):
    counts, real = [], torch.optim.Adam.step
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: (counts[-1].setdefault(self, []).append(1), real(self)))
    for accumulation in (1, 2):
        counts.append({})
        dvpf.train(people(), "group", recipe=TINY, gradient_accumulation=accumulation)
    assert len(counts[0]) == 7
    assert [len(calls) for calls in counts[0].values()] == [2 * len(calls) for calls in counts[1].values()]


def test_a_changing_loss_scale_leaves_the_weights_as_they_were(monkeypatch):
    plain, real, scaler = (
        dvpf.train(people(), "group", recipe=TINY),
        Stepper.__init__,
        torch.amp.GradScaler("cpu", 1.0, growth_interval=3),
    )

    def with_scaler(self, accelerator, *arguments):
        accelerator.scaler = scaler
        real(self, accelerator, *arguments)

    monkeypatch.setattr(Stepper, "__init__", with_scaler)
    scaled = dvpf.train(people(), "group", recipe=TINY)
    assert scaler.get_scale() > 1000
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())


def test_close_pairs_kept_is_the_share_of_views_above_the_impostors():
    x = np.random.default_rng(0).standard_normal((1000, 96), np.float32)
    views = second_views(x, torch.eye(96), torch.zeros(96))
    # Impostors reach 3.09 / √96 = 0.31; views lie at 0.6, with a deviation of √(0.15² + 0.07²).
    assert close_pairs_kept(x, views) == pytest.approx(0.95, abs=0.015)
    assert close_pairs_kept(x, views[::-1].copy()) < 0.01


def test_streamed_shards_mix_sorted_rows_and_keep_their_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(batches, "SHARD_BYTES", 2048)
    numbers = np.arange(1024)
    source = batches.BatchSource(
        read_table(np.stack([numbers, numbers], 1)), numbers, {"n": numbers}, numbers * 0, lambda: tmp_path, 0
    )
    seen = [batch for rank in (0, 1) for batch in source.epoch(0, 32, "cpu", rank, 2)]
    assert len(list(tmp_path.iterdir())) == 4 and len(seen) == 2 * source.batches_per_epoch(32, 2)
    assert sorted(torch.cat([batch.labels["n"] for batch in seen]).tolist()) == numbers.tolist()
    assert all(torch.equal(batch.x[:, 0].long(), batch.labels["n"]) and batch.x.std() > 200 for batch in seen)
    funnel = dvpf.train(people(), "group", recipe=QUICK, output_dir=tmp_path / "run")
    assert funnel.config.rank == 12 and not list(tmp_path.rglob(".dvpf*"))


def spoiled(column, row, value):
    rows = {name: list(values) for name, values in people().items()}
    rows[column][row] = value
    return rows


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (people(), {"sensitive": "sex"}, "no column 'sex'. Its columns are 'group', 'task', 'identity'"),
        (spoiled("embedding", 6, np.full(12, np.nan)), {}, "row 7 .*NaN"),
        (spoiled("embedding", 6, np.zeros(5)), {}, "row 7"),
        (spoiled("group", 6, None), {}, "row 7 .*missing"),
        ({**people(), "group": ["a"] * 300}, {}, "only one class"),
        ({**people(), "group": np.arange(300)}, {}, "row id"),
        ({**people(), "group": np.linspace(0, 1, 300)}, {}, "continuous"),
        ({"embedding": np.eye(8), "group": list("aabbccdd")}, {}, "too few rows"),
        (people()["embedding"], {}, "--labels"),
        (people(), {"model": "vib"}, "--utility"),
        (people(), {"model": "gan"}, "model must be one of"),
        (people(), {"alpha": float("nan")}, "alpha must"),
        (people(), {"recipe": {"alpha": 10}}, "nothing would be hidden"),
        (people(), {"log_with": "tensorbord"}, "no such tracker"),
        (people(), {"epsilon": 1}, "--delta"),
        (people(), {"latent_dim": 13}, "span 12 dimensions"),
        (people(), {"recipe": {"learnig_rate": 1}}, "did you mean 'learning_rate'"),
        ([people(), people(width=5)], {}, "same backbone"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, data, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(data, **{"sensitive": "group", **options}, output_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_identity_is_a_valid_attribute_and_thin_data_is_flagged():
    with pytest.warns(dvpf.DvpfWarning) as caught:
        dvpf.train(people(60, 4), "identity", recipe=QUICK)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "too rare to protect" in messages and "too few for 12 dimensions" in messages


def test_the_command_trains_applies_and_never_overwrites(cli, tmp_path):
    arguments = ["train", *write_job(tmp_path), "--output-dir", tmp_path / "run"]
    assert cli(*arguments)[0] == 0
    code, printed = cli(*arguments)
    assert code == 1 and "already holds a run" in printed and "Traceback" not in printed
    np.save(tmp_path / "narrow.npy", np.ones((3, 5)))
    code, printed = cli("apply", tmp_path / "run", tmp_path / "narrow.npy", tmp_path / "z.npy")
    assert code == 1 and "width 5" in printed and "width 12" in printed
    apply = ["apply", tmp_path / "run", tmp_path / "rows.parquet"]
    assert cli(*apply, tmp_path / "z.csv", "--keep", "identity")[0] == 0
    assert list(read_table(tmp_path / "z.csv").columns) == ["identity"]
    assert "already exists" in cli(*apply, tmp_path / "z.csv")[1]
    assert "also an input" in cli(*apply, tmp_path / "rows.parquet", "--overwrite")[1]


def test_scikit_learn_transformer():
    rows = people(500)
    x, y = rows["embedding"], rows["task"]
    assert dvpf.FunnelTransformer(epochs=0, latent_dim=5).fit_transform(x, rows["group"]).shape == (1000, 5)
    pipeline = make_pipeline(dvpf.FunnelTransformer(epochs=30), LogisticRegression())
    assert pipeline.fit(x, y, funneltransformer__sensitive=rows["group"]).score(x, y) > 0.9


def test_one_file_per_class_is_pooled():
    rows, unseen = people(1500), people(1000, 1, seed=1)
    files = [{name: values[rows["group"] == group] for name, values in rows.items()} for group in "ab"]
    with pytest.warns(dvpf.DvpfWarning, match="pooled"):
        z = dvpf.apply(dvpf.train(files, "group", epochs=0), unseen)
    assert LogisticRegression().fit(z[:500], unseen["group"][:500]).score(z[500:], unseen["group"][500:]) < 0.6


def test_a_finished_search_is_not_taken_for_another(tmp_path):
    options = {"epochs": 0, "max_leakage": 0.45, "output_dir": tmp_path, "resume": True}
    assert same_weights(dvpf.train(people(), "group", **options), dvpf.train(people(), "group", **options))
    with pytest.raises(dvpf.DvpfError, match="different max_leakage"):
        dvpf.train(people(), "group", **{**options, "max_leakage": 0.01})


def test_init_from_keeps_the_release_as_private_as_it_was(tmp_path):
    dvpf.train(people(), "group", epochs=0, release="sample", epsilon=2, delta=1e-5, output_dir=tmp_path)
    config = dvpf.train(people(), "group", epochs=0, init_from=tmp_path).config
    assert (config.release, config.epsilon) == ("sample", 2)


def test_a_users_own_recipe_file_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: default")
    with pytest.raises(dvpf.DvpfError, match="holds other files"):
        dvpf.train(people(), "group", output_dir=tmp_path, resume=True)
