import pytest
import torch
from accelerate import Accelerator
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dvpf import DisPFConfig, FunnelTrainingArguments
from dvpf.methods import choose
from dvpf.methods.linear.fit import refinement_losses
from dvpf.models import leakage
from dvpf.models.batch import Batch, Task
from dvpf.models.forward_pass import LATENT_NOISE
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.statistics.moments import ClassMoments, MomentFitter
from dvpf.training.checkpoint import snapshot
from dvpf.training.request import Request
from dvpf.training.stepper import Stepper
from support import TINY, people

PHI, THETA, XI, VARPHI, PSI = "encoder", "utility_decoder", "sensitive_classifier", "generator", "prior_generator"
ETA, OMEGA, TAU = "latent_discriminator", "output_discriminator", "label_discriminator"
PAPERS = {
    "dispf": [{PHI, THETA, XI}, {ETA}, {PHI, PSI}, {OMEGA}, {PSI, THETA, XI}, {TAU}],
    "genpf": [{PHI, THETA, VARPHI}, {ETA}, {PHI, PSI}, {OMEGA}, {PSI, THETA, VARPHI}, {OMEGA}],
    "vib": [{PHI, THETA}, {ETA}, {PHI}, {OMEGA}, {THETA}],
    "club": [{PHI, THETA, XI}, {ETA}, {PHI}, {OMEGA}, {THETA}],
}
EVERY_STEP = [(model, number) for model, steps in PAPERS.items() for number in range(len(steps))]


class Bench:
    def __init__(self, model, **settings):
        torch.manual_seed(0)
        keeps = model in ("vib", "club")
        self.task = Task({"group": ["a", "b"]}, "task" if keeps else None, ["0", "1"] if keeps else [])
        recipe = {**TINY, "dropout": 0, "learning_rate": 1e-4, "beta": 0.5, "latent_noise": True, **settings}
        config = choose(Request(recipe=recipe, flags={"model": model}, utility=self.task.utility)).config
        encoder = Funnel(FunnelConfig(input_dim=12, latent_dim=4, hidden_sizes=config.encoder_hidden))
        torch.nn.init.constant_(encoder.log_variance, config.initial_log_variance)
        self.model = config.model_around(encoder, self.task)
        self.networks, self.steps = self.model.networks, self.model.steps()
        rates = {name: getattr(config, name) for name in ("learning_rate", "encoder_learning_rate")}
        self.stepper = Stepper(self.model, FunnelTrainingArguments(**rates), Accelerator())
        rows = people()
        codes = {"group": torch.tensor(rows["group"] == "b").long(), "task": torch.tensor(rows["task"])}
        self.batch = Batch.of(torch.tensor(rows["embedding"]), codes, torch.zeros(300, dtype=torch.long))

    def iteration(self, alpha=1.0):
        torch.manual_seed(1)
        return self.model.begin(self.batch, alpha)

    def leakage(self):
        return self.model.weighted_leakage(self.iteration()).item()

    def run(self, number, only=None, alpha=1.0):
        frozen = frozenset(self.networks.keys() - {only}) if only else frozenset()
        self.stepper.run(self.steps[number], [self.iteration(alpha)], frozen)


@pytest.mark.parametrize(("model", "number"), EVERY_STEP)
def test_a_step_changes_exactly_the_papers_networks_and_lowers_its_loss(model, number):
    samples_labels = model in ("vib", "club") and number == 4  # that loss moves only when a sample flips
    bench = Bench(model, learning_rate=0.05 if samples_labels else 1e-4)
    assert len(bench.steps) == len(PAPERS[model])
    before, loss = snapshot(bench.networks), bench.steps[number].objective(bench.iteration()).item()
    bench.run(number)
    changed = {
        key.split("/")[0] for key, value in snapshot(bench.networks).items() if not torch.equal(value, before[key])
    }
    assert changed == PAPERS[model][number]
    assert bench.steps[number].objective(bench.iteration()).item() < loss


@pytest.mark.parametrize(
    ("model", "adversary", "judge", "network"),
    [
        *((model, 2, 1, PHI) for model in PAPERS),
        *((model, 2, 1, PSI) for model in ("dispf", "genpf")),
        *((model, 4, 3, THETA) for model in ("dispf", "genpf")),
        ("genpf", 4, 5, VARPHI),
    ],
)
def test_an_adversarial_step_raises_its_discriminators_loss(model, adversary, judge, network):
    bench = Bench(model)
    before = bench.steps[judge].objective(bench.iteration()).item()
    bench.run(adversary, only=network)
    assert bench.steps[judge].objective(bench.iteration()).item() > before


@pytest.mark.parametrize(("model", "judge", "network"), [("dispf", 5, XI), ("vib", 3, THETA)])
def test_straight_through_samples_learn_to_fool_a_judge_of_labels(model, judge, network):
    bench = Bench(model, learning_rate=0.02)
    bench.networks[network].layers[-1].bias.data = torch.tensor([2.0, -2.0])
    for _ in range(60):
        bench.run(judge)
    before = bench.steps[judge].objective(bench.iteration()).item()
    for _ in range(15):
        bench.run(4, only=network)
    assert bench.steps[judge].objective(bench.iteration()).item() > before + 0.1


@pytest.mark.parametrize("model", ["dispf", "club"])
def test_the_classifier_learns_s_and_only_the_encoder_opposes_it(model):
    bench = Bench(model, learning_rate=0.01)

    def cross_entropy():
        return bench.model.sensitive_cross_entropy(bench.iteration()).item()

    untrained = cross_entropy()
    for _ in range(40):
        bench.run(0, only=XI, alpha=1000)
    trained = cross_entropy()
    bench.run(0, only=PHI, alpha=1000)
    assert trained < untrained and trained < cross_entropy()


def test_dispf_pays_for_complexity_only_with_a_bottleneck():
    plain, narrow = Bench("dispf"), Bench("dispf", weights={"bottleneck": 5})
    extra = narrow.steps[0].objective(narrow.iteration(2.0)) - plain.steps[0].objective(plain.iteration(2.0))
    assert extra.item() == pytest.approx(2 * 5 * narrow.model.kl(narrow.iteration()).item(), rel=0.1)


def test_genpf_lowers_the_kl_and_the_generators_distortion():
    bench = Bench("genpf", weights={"kl": 100})
    kl = bench.model.kl(bench.iteration()).item()
    bench.run(0, only=PHI)
    assert bench.model.kl(bench.iteration()).item() < kl

    def distortion():
        return bench.model.generator_distortion(bench.iteration()).item()

    before = distortion()
    bench.run(0, only=VARPHI)
    assert distortion() < before


def test_latent_noise_has_zero_entropy():
    it = Bench("dispf").iteration()
    assert torch.distributions.Normal(0.0, LATENT_NOISE).entropy() == pytest.approx(0, abs=1e-6)
    assert (it.z - it.released).std().item() == pytest.approx(LATENT_NOISE, rel=0.1)


@pytest.mark.parametrize("measure", [leakage.hsic, leakage.mmd, leakage.whitened_mmd, leakage.sinkhorn])
def test_direct_measures_tell_dependence_from_none(measure):
    torch.manual_seed(0)
    z, s = torch.randn(400, 3), torch.arange(400) % 2
    one_hot = F.one_hot(s).float()
    assert measure(z * (1 + 3 * s[:, None]), one_hot) > 3 * measure(z, one_hot).abs()
    assert measure(z[:200].repeat_interleave(2, 0), one_hot).abs() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", leakage.LEAKAGE_LOSSES)
def test_every_leakage_loss_can_be_lowered_by_the_encoder(name):
    bench = Bench(
        "dispf", learning_rate=0.01, encoder_learning_rate=1e-4, weights={"distortion": 0, "leakage": {name: 1}}
    )
    for _ in range(60):
        bench.run(0, only=XI)
    before = bench.leakage()
    bench.run(0, only=PHI)
    assert bench.leakage() < before


def refining(name):
    bench = Bench("dispf", start="projection", encoder_hidden=[], weights={"distortion": 0, "leakage": {name: 1}})
    x, group, fitters = bench.batch.x, bench.batch.labels["group"], [MomentFitter() for _ in range(3)]
    for fitter, rows in zip(fitters, (x, x[group == 0], x[group == 1]), strict=True):
        fitter.update(rows)
    bench.model.leakage_losses = refinement_losses(ClassMoments.of(fitters[0].covariance, [fitters[1:]], 4))
    return bench


@pytest.mark.parametrize("name", ["moments", "neighbours"])
def test_the_refinements_losses_fall_by_training_and_not_by_shrinking_z(name):
    bench = refining(name)
    before = bench.leakage()
    bench.networks[PHI].linear.weight.data[0] *= 0.1
    assert bench.leakage() == pytest.approx(before, rel=1e-3)
    bench.run(0, only=PHI)
    assert bench.leakage() < before


def test_the_moments_loss_of_a_known_gap():
    bench = refining("moments")
    gaps = torch.zeros(1, 12, 12)
    gaps[0, 0, 0] = 0.5
    bench.model.leakage_losses = refinement_losses(ClassMoments(torch.eye(12), 0.1 * torch.eye(12)[[1]], gaps))
    for kept, expected in (([0, 1, 2, 3], 0.5**2 + 100 * 0.1**2), ([4, 5, 6, 7], 0)):
        bench.networks[PHI].set_projection(torch.eye(12)[kept])
        assert bench.leakage() == pytest.approx(expected, abs=1e-4)


def test_conditional_hsic_charges_only_for_what_the_kept_label_does_not_tell():
    torch.manual_seed(0)
    u = torch.arange(600) % 2
    s = torch.where(torch.rand(600) < 0.8, u, 1 - u)
    one_hot, only_u, both = F.one_hot(s).float(), u[:, None].float(), torch.stack([u, s], 1).float()
    assert leakage.conditional_hsic(only_u, one_hot, u).item() == pytest.approx(0, abs=1e-6)
    assert leakage.hsic(only_u, one_hot) > 0.01 and leakage.conditional_hsic(both, one_hot, u) > 0.01
    torch.testing.assert_close(leakage.conditional_hsic(both, one_hot, torch.zeros(600)), leakage.hsic(both, one_hot))


def test_stretching_a_harmless_direction_fools_only_the_plain_mmd():
    torch.manual_seed(0)
    s = torch.arange(400) % 2
    z, one_hot, stretch = (
        torch.randn(400, 2) + torch.tensor([3, 0]) * s[:, None],
        F.one_hot(s).float(),
        torch.tensor([1, 30]),
    )
    assert leakage.mmd(z * stretch, one_hot) < leakage.mmd(z, one_hot) / 5
    assert leakage.whitened_mmd(z * stretch, one_hot) > 0.9 * leakage.whitened_mmd(z, one_hot)


def test_classes_are_compared_inside_each_source_and_missing_labels_are_left_out():
    codes = {"group": torch.tensor([0, 1, -1, 0, 0, 0, 1, 1])}
    batch = Batch.of(torch.zeros(8, 2), codes, torch.tensor([0, 0, 0, 1, 1, 2, 2, 2]))
    assert [group.rows.tolist() for group in leakage.comparisons(batch, codes)] == [[0, 1], [5, 6, 7]]


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 5), st.floats(0, 50))
def test_alpha_rises_from_start_to_end(a, b, start, rise):
    alpha_at = DisPFConfig(alpha_start=start, alpha=start + rise).alpha_at
    assert start <= alpha_at(min(a, b)) <= alpha_at(max(a, b)) + 1e-9
    assert alpha_at(1) == pytest.approx(start + rise)


def test_alpha_is_linear_and_then_levels_off():
    alpha_at = DisPFConfig(alpha=6).alpha_at
    assert [alpha_at(progress) for progress in (0, 1 / 9, 2 / 9, 1 / 3)] == pytest.approx([0, 1, 2, 3])
    assert alpha_at(0.8) > 5.9
