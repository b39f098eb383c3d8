"""`FunnelTrainer` on objects, and the other two ways to train a model."""

import json
import shutil

import datasets
import numpy as np
import pytest
import torch
import transformers
from accelerate.tracking import GeneralTracker
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from transformers import AutoModel, EarlyStoppingCallback, TrainerCallback

import dvpf
from building_blocks import MODELS, batch_for, small
from dvpf import FunnelTrainer, FunnelTrainingArguments
from support import ROOT, TINY, attacking_briefly, of_one_model, people, record, same_weights

FOUR_PER_EPOCH = {"per_device_train_batch_size": 64}


class Listener(TrainerCallback):
    def __init__(self, stop_at=None, fail_at=None):
        self.heard, self.stop_at, self.fail_at = [], stop_at, fail_at
        for event in (name for name in vars(TrainerCallback) if name.startswith("on_") and name != "on_step_end"):
            setattr(
                self,
                event,
                lambda args, state, control, event=event, **_: self.heard.append((event, state.global_step)),
            )

    def on_step_end(self, args, state, control, **kwargs):
        control.should_training_stop = state.global_step == self.stop_at
        if state.global_step == self.fail_at:
            raise OSError("the machine went away")


class ListTracker(GeneralTracker):
    name, requires_logging_directory, tracker = "list", False, None

    def __init__(self):
        super().__init__()
        self.logged = []

    def log(self, values, step=None, **_):
        self.logged.append({"update": step, **values})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of two epochs, with its trainer, callback and tracker."""
    folder, listener, tracker = tmp_path_factory.mktemp("trainer") / "run", Listener(), ListTracker()
    arguments = FunnelTrainingArguments(
        folder, num_train_epochs=2, eval_strategy="epoch", report_to=[tracker, "tensorboard"], **FOUR_PER_EPOCH
    )
    trainer = FunnelTrainer(small("genpf", alpha=5.0), arguments, people(), people(seed=1), [listener])
    with attacking_briefly():
        assert trainer.train().global_step == 8
    return trainer, folder, listener, tracker


def test_it_logs_terms_accuracies_and_validation_curves(finished):
    trainer, folder, _, tracker = finished
    lines = [json.loads(line) for line in (folder / "losses.jsonl").read_text().splitlines()]
    assert lines == tracker.logged and [entry["step"] for entry in trainer.state.log_history] == list(range(1, 9))
    first = lines[0]
    assert first["alpha"] < 1 and first["term/latent_discriminator"] == pytest.approx(2 * np.log(2), abs=0.2)
    assert first["loss/latent_discriminator"] == pytest.approx(first["alpha"] * first["term/latent_discriminator"])
    assert {"term/kl", "term/distortion", "accuracy/latent_discriminator", "accuracy/output_discriminator"} < set(first)
    assert [line["update"] for line in lines if "eval_loss" in line] == [3, 7]
    assert lines[-1]["eval_attacker/group"] > 0.9 and {"eval_term/kl", "eval_utility"} < set(lines[-1])
    assert record(folder)["history"][0]["terms"]["kl"] == pytest.approx(np.mean([one["term/kl"] for one in lines[:4]]))
    assert b"eval_attacker/group" in next((folder / "logs").rglob("events.*")).read_bytes()
    assert trainer.evaluate()["eval_term/kl"] == pytest.approx(lines[-1]["eval_term/kl"])
    assert trainer.evaluate(people(seed=2))["eval_term/kl"] != lines[-1]["eval_term/kl"]


def test_callbacks_hear_of_each_event(finished):
    heard = [event for event in finished[2].heard if event[0] not in ("on_step_begin", "on_log")]
    first_epoch = [("on_epoch_begin", 0), ("on_epoch_end", 4), ("on_evaluate", 4)]
    second_epoch = [("on_epoch_begin", 4), ("on_epoch_end", 8), ("on_evaluate", 8), ("on_save", 8)]
    assert heard == [("on_init_end", 0), ("on_train_begin", 0), *first_epoch, *second_epoch, ("on_train_end", 8)]


def test_the_model_in_hand_is_the_run_with_its_guards_and_class_names(finished):
    trainer, folder, *_ = finished
    model = trainer.model
    assert type(AutoModel.from_pretrained(folder)) is dvpf.Funnel and not model.training
    assert same_weights(dvpf.GenPFModel.from_pretrained(folder), model)
    assert model.config.sensitive == model.generator.config.attributes == {"group": ["a", "b"]}
    assert model.funnel.measured("impostors") and not model.funnel.accepts(100 * people()["embedding"]).any()
    assert model.funnel.config.provenance.items() >= {"model": "genpf", "alpha": 5.0, "sensitive": ["group"]}.items()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_an_audit_knows_the_training_rows_and_takes_validation_rows_that_chose_nothing(finished):
    trainer, folder, *_ = finished
    assert trainer.model.funnel.name_or_path == str(folder)
    for funnel in (trainer.model, folder):
        for seed, is_seen in ((0, True), (1, False)):
            found = dvpf.audit(people(seed=seed), "group", funnel=funnel, quick=True)["warnings"]
            assert any("used to train the funnel" in text for text in found) == is_seen, found


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_commands_take_a_saved_model_as_they_take_its_run(finished, tmp_path, cli):
    trainer, folder, *_ = finished
    saved, rows = tmp_path / "model", people(seed=3)
    trainer.save_model(saved)
    for options in ({}, {"decoded": True}):
        np.testing.assert_array_equal(*(dvpf.apply(one, rows, seed=0, **options) for one in (saved, folder)))
    dvpf.audit(rows, "group", funnel=saved, quick=True, attach=True)
    loaded = AutoModel.from_pretrained(saved)
    assert 0 < loaded.funnel.threshold(0.1) < 1 and "Strongest attacker" in (saved / "README.md").read_text()
    assert cli("export", saved, tmp_path / "funnel.onnx")[0] == 0
    assert cli("generate", saved, "--count", 5, "--output-dir", tmp_path / "made")[0] == 0
    dvpf.train(people(), "group", model="genpf", recipe=TINY, epochs=0, init_from=saved, output_dir=tmp_path / "on")
    assert same_weights(dvpf.GenPFModel.from_pretrained(tmp_path / "on"), loaded)


@pytest.mark.usefixtures("brief_attacks")
def test_dvpf_train_is_this_trainer_on_these_classes():
    funnel = dvpf.train(people(), "group", recipe={**TINY, "learning_rate": 0.001})
    model = small()
    torch.default_generator.manual_seed(int(np.random.SeedSequence([0]).generate_state(1)[0]))
    model = dvpf.DisPFModel(model.config)
    FunnelTrainer(model, FunnelTrainingArguments(num_train_epochs=2, **FOUR_PER_EPOCH), people()).train()
    assert model.funnel.fingerprint() == funnel.fingerprint()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
@pytest.mark.parametrize("ending", [{"stop_at": 5}, {"fail_at": 7}], ids=str)
def test_it_resumes_to_the_same_bits_with_a_newly_built_model(finished, tmp_path, ending):
    def trainer(seed, callbacks=(), **changes):
        settings = {"num_train_epochs": 2, "eval_strategy": "epoch", "save_steps": 3, **FOUR_PER_EPOCH} | changes
        model = small("genpf", alpha=5.0, seed=seed)
        return FunnelTrainer(model, FunnelTrainingArguments(tmp_path, **settings), people(), people(seed=1), callbacks)

    try:
        assert trainer(0, [Listener(**ending)]).train().global_step == 5
    except OSError:
        assert "fail_at" in ending
    with pytest.raises(dvpf.DvpfError, match=r"already holds a run.*output_dir"):
        trainer(1).train()
    with pytest.raises(dvpf.DvpfError, match="different learning_rate"):
        trainer(1, learning_rate=0.1).train(resume_from_checkpoint=True)
    resumed = trainer(1)
    resumed.train(resume_from_checkpoint=True)
    assert same_weights(resumed.model, finished[0].model) and resumed.state.log_history == finished[0].state.log_history
    again = trainer(2)
    again.train(resume_from_checkpoint=True)
    assert same_weights(again.model, resumed.model) and again.state.log_history == resumed.state.log_history


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_early_stopping_ends_on_the_best_weights_also_across_a_resume(tmp_path):
    def trainer(*callbacks):
        best = {"metric_for_best_model": "term/distortion", "greater_is_better": True, "load_best_model_at_end": True}
        arguments = FunnelTrainingArguments(
            tmp_path, max_steps=99, eval_strategy="steps", eval_steps=2, save_steps=1, **best
        )
        return FunnelTrainer(small(), arguments, people(), people(60, seed=1), [EarlyStoppingCallback(3), *callbacks])

    with pytest.raises(OSError, match="went away"):
        trainer(Listener(fail_at=5)).train()
    resumed = trainer()
    assert resumed.train(resume_from_checkpoint=True).global_step == 8 and resumed.state.best_global_step == 2
    assert resumed.evaluate()["eval_term/distortion"] == pytest.approx(resumed.state.best_metric)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_every_form_of_the_rows_trains_the_same_model():
    rows = people()
    numbers = (rows["group"] == "a").astype(int)
    table = datasets.Dataset.from_dict({"embedding": rows["embedding"], "group": numbers})
    named = table.cast_column("group", datasets.ClassLabel(names=["b", "a"]))
    forms = [
        table,
        datasets.DatasetDict(train=named, test=named.select(range(50))),
        named.to_iterable_dataset().map(lambda row: row),
        table.rename_columns({"embedding": "inputs", "group": "sensitive_labels"}).with_format("torch"),
    ]
    models = [small() for _ in forms] + [small(sensitive={"group": ["b", "a"]})]
    for model, form in zip(models, [*forms, rows], strict=True):
        FunnelTrainer(model, FunnelTrainingArguments(max_steps=2), form).train()
    assert len({model.funnel.fingerprint() for model in models}) == 1
    assert models[1].config.sensitive == {"group": ["b", "a"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensitive": {"group": 3}}, "gives group 3 classes, but the data has 2: 'a', 'b'"),
        ({"sensitive": {"group": ["a", "c"]}}, "the classes 'a', 'c', but the data has"),
        ({"sensitive": {"gender": 2}}, "has no column 'gender'"),
        ({"input_dim": 13}, "width 12"),
    ],
)
def test_rows_that_are_not_the_configs_are_refused(tmp_path, settings, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        FunnelTrainer(small(**settings), FunnelTrainingArguments(tmp_path / "run"), people()).train()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": -1}, "learning_rate must be greater than 0"),
        ({"eval_strategy": "often"}, "eval_strategy must"),
        ({"eval_steps": 5}, "go together"),
        ({"load_best_model_at_end": True}, "needs metric_for_best_model"),
        ({"report_to": "tensorbored"}, "no such tracker"),
        ({"eval_strategy": "epoch"}, "needs an eval_dataset"),
    ],
)
def test_arguments_that_cannot_work_are_refused(settings, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        FunnelTrainer(small(), FunnelTrainingArguments(**settings), people())


@pytest.mark.parametrize("name", MODELS)
def test_an_earlier_releases_run_loads_as_one_model(name, tmp_path):
    folder = ROOT / "tests/fixtures/format_1" / name
    model = MODELS[name].from_pretrained(folder)
    parts = {path.name for path in folder.iterdir() if path.is_dir()}
    assert model.networks.keys() == {"encoder", *parts}
    assert model.funnel.fingerprint() == AutoModel.from_pretrained(folder).fingerprint()
    assert all(same_weights(getattr(model, part), AutoModel.from_pretrained(folder, subfolder=part)) for part in parts)
    model.save_pretrained(tmp_path / "whole")
    assert same_weights(AutoModel.from_pretrained(tmp_path / "whole"), model)
    with pytest.raises(dvpf.DvpfError, match=r"holds no VIB|holds no GenPF"):
        MODELS["genpf" if name == "vib" else "vib"].from_pretrained(folder)
    shutil.rmtree(shutil.copytree(folder, tmp_path / "run") / "utility_decoder")
    with pytest.raises(dvpf.DvpfError, match="lacks its utility_decoder"):
        MODELS[name].from_pretrained(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_a_stopped_run_resumes_with_the_saved_or_the_loaded_model_and_refuses_other_frozen_weights(tmp_path):
    def train(model, folder, *callbacks, resume=None):
        trainer = FunnelTrainer(
            model, FunnelTrainingArguments(tmp_path / folder, max_steps=4), of_one_model(), None, callbacks
        )
        trainer.train(resume)
        return trainer

    unbroken = train(small(input_dim=64), "unbroken").model
    stopped = small(input_dim=64)
    stopped.fit_scaling(of_one_model())
    stopped(**batch_for(stopped, of_one_model())).loss.backward()  # gradients that training must not take over
    train(stopped, "run", Listener(stop_at=2)).save_model()
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    frozen = AutoModel.from_pretrained(tmp_path / "run/model")
    frozen.encoder.linear.requires_grad_(False)
    with pytest.raises(dvpf.DvpfError, match="different frozen_weights"):
        train(frozen, "run", resume=True)
    for model, folder in (
        (dvpf.DisPFModel.from_pretrained(tmp_path / "run", local_files_only=True), "copy"),
        (stopped, "run"),
    ):
        assert train(model, folder, resume=True).model.funnel.fingerprint() == unbroken.funnel.fingerprint()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_each_trainer_has_its_own_precision_accumulation_and_rows():
    settings = [{}, {"bf16": True}, {"gradient_accumulation_steps": 2}, {}]
    trainers = [
        FunnelTrainer(small(), FunnelTrainingArguments(max_steps=1, **own), people(), people(seed=1))
        for own in settings
    ]
    before = [trainer.evaluate() for trainer in trainers]
    trainers[0].eval_dataset = people(seed=2)
    assert trainers[0].evaluate() != before[0] == before[3]
    for trainer in trainers:
        trainer.train()
    fingerprints = [trainer.model.funnel.fingerprint() for trainer in trainers]
    assert len(set(fingerprints)) == 3 and fingerprints[0] == fingerprints[3]


@pytest.mark.usefixtures("brief_attacks")
def test_weights_from_before_the_scaling_are_kept():
    model = small()
    torch.nn.init.constant_(model.encoder.linear.weight, 0.3)
    with pytest.warns(dvpf.DvpfWarning, match="They are kept"):
        FunnelTrainer(model, FunnelTrainingArguments(max_steps=0), people()).train()
    assert model.encoder.linear.weight.eq(0.3).all() and model.encoder.basis.count_nonzero() == 12


def test_weights_with_a_guard_do_not_load_into_a_model_without_one():
    scaled = small()
    scaled.fit_scaling(people())
    with pytest.raises(ValueError, match="fit_scaling"):
        small().load_state_dict(scaled.state_dict(), strict=False)  # as transformers.Trainer resumes


def planted(count, seed):
    """`group` shows in the mean of one direction, in unit vectors as a face model gives them."""
    rng = np.random.default_rng(seed)
    group, x = rng.integers(2, size=count), rng.standard_normal((count, 16))
    x[:, 0] += 4 * group - 2
    return {"embedding": (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32), "group": group}


def by_funnel_trainer(model, rows, folder):
    FunnelTrainer(model, FunnelTrainingArguments(max_steps=400, learning_rate=3e-3), rows).train()


def by_stock_trainer(model, rows, folder):
    model.fit_scaling(rows)
    table = datasets.Dataset.from_dict({"inputs": rows["embedding"], "sensitive_labels": rows["group"]})
    arguments = transformers.TrainingArguments(
        folder, max_steps=400, per_device_train_batch_size=128, learning_rate=3e-3, adam_beta1=0.5, use_cpu=True
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=table)
    trainer.train()
    assert "eval_loss" in trainer.evaluate(table.select(range(64)))
    assert same_weights(AutoModel.from_pretrained(folder / "checkpoint-400"), model)


def by_hand(model, rows, folder):
    model.fit_scaling(rows)
    x, s = (torch.tensor(column) for column in rows.values())
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, betas=(0.5, 0.99), fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 400)
    for batch in torch.randint(len(x), (400, 128)):
        for step in model.steps():
            optimizer.zero_grad()
            step.loss(inputs=x[batch], sensitive_labels=s[batch]).backward()
            optimizer.step()
        decay.step()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
@pytest.mark.parametrize("train", [by_funnel_trainer, by_stock_trainer, by_hand])
def test_each_loop_hides_a_planted_leak_from_fresh_attackers_and_keeps_the_rest(train, tmp_path):
    unseen = planted(3000, seed=1)

    def strongest(z):
        attackers = LogisticRegression(), SVC(), RandomForestClassifier(30, random_state=0)
        s = unseen["group"]
        return max(attacker.fit(z[:1500], s[:1500]).score(z[1500:], s[1500:]) for attacker in attackers)

    transformers.set_seed(0)
    sizes = {"latent_dim": 6, "encoder_hidden": [64], "decoder_hidden": [64], "discriminator_hidden": [32]}
    model = dvpf.DisPFModel(dvpf.DisPFConfig(input_dim=16, sensitive={"group": 2}, alpha=5.0, **sizes))
    train(model, planted(4000, seed=0), tmp_path)
    z, rest = dvpf.apply(model, unseen, seed=0), unseen["embedding"][:, 1:]
    kept = 1 - np.linalg.lstsq(np.c_[z, np.ones(3000)], rest)[1].sum() / np.square(rest).sum()
    # At best, 6 of the 15 other directions are kept.
    assert strongest(unseen["embedding"]) > 0.95 and strongest(z) < 0.62 and kept > 0.12


@pytest.mark.slow
@pytest.mark.parametrize(("name", "keeps"), [("dispf", True), ("genpf", False), ("vib", True), ("club", True)])
def test_the_stock_trainer_trains_and_evaluates_every_model(name, keeps, tmp_path):
    model = small(name, images=True, keeps=keeps)
    before, table = small(name, images=True, keeps=keeps), datasets.Dataset.from_dict(batch_for(model))
    table = table.cast_column("inputs", datasets.Array3D((3, 10, 10), "uint8")).with_transform(
        lambda rows: rows | {"inputs": torch.tensor(rows["inputs"], dtype=torch.uint8)}
    )
    arguments = transformers.TrainingArguments(tmp_path, max_steps=2, use_cpu=True, save_strategy="no")
    trainer = transformers.Trainer(model, arguments, train_dataset=table)
    trainer.train()
    unchanged = {part for part, network in model.networks.items() if same_weights(network, before.networks[part])}
    assert unchanged == (set() if model.config.learned_prior else {"prior_generator"})
    predicted = trainer.predict(table)
    assert predicted.predictions[0].shape == (120, 4) and np.isfinite(predicted.metrics["test_loss"])
