import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given, strategies
from keras import ops

from kerasgen.backend import to_numpy
from kerasgen.diffusion import bound, process, samplers, schedules

BETAS = schedules.linear()
KEPT = np.cumprod(1 - BETAS)
SAMPLERS = {
    "small": samplers.ancestral,
    "large": lambda *levels: samplers.ancestral(*levels, "large"),
    "ddim": samplers.ddim,
    "dpm++": samplers.dpm_solver,
}


def run(sampler, steps, denoise, x, spacing="quadratic"):
    t = samplers.visited_steps(1000, steps, spacing)
    previous = 0
    for row in map(samplers.Plan._make, zip(*SAMPLERS[sampler](t, KEPT[t]), strict=True)):
        estimate = denoise(x, row.signal, row.noise)
        x, previous = (
            samplers.advance(row, x, estimate, np.random.normal(size=x.shape), previous),
            estimate,
        )
    return x


SHARES, MEANS, SPREADS = np.array([0.3, 0.7]), np.array([-0.6, 0.4]), np.array([0.1, 0.2])


def mixture_denoiser(x, signal, noise):
    variances, offsets = (signal * SPREADS) ** 2 + noise**2, x[:, None] - signal * MEANS
    belief = scipy.special.softmax(
        np.log(SHARES / np.sqrt(variances)) - offsets**2 / variances / 2, 1
    )
    return np.sum(belief * (MEANS + signal * SPREADS**2 / variances * offsets), axis=1)


def mixture_cdf(x):
    return scipy.stats.norm.cdf(x[:, None], MEANS, SPREADS) @ SHARES


@pytest.mark.parametrize("name", schedules.NAMED)
def test_levels_match_the_closed_form_in_float32(name):
    betas, t = schedules.NAMED[name](), np.array([0, 500, 999])
    signal, noise = map(
        to_numpy, process.Process(betas, "noise").level(ops.cast(t, "float32"), rank=1)
    )
    np.testing.assert_allclose(signal**2, np.cumprod(1 - betas)[t], rtol=1e-5)
    np.testing.assert_allclose(noise**2, 1 - np.cumprod(1 - betas)[t], rtol=1e-5)


@pytest.mark.once
class TestMaths:
    def test_sus_schedule_keeps_the_stated_share(self):
        np.testing.assert_allclose(
            np.sqrt(1 - schedules.su()), np.sqrt(1 - 0.02 * np.arange(1, 1001) / 1000)
        )

    def test_noising_step_by_step_matches_the_closed_form(self):
        x = np.full(20_000, 0.7)
        for beta in BETAS[:301]:
            x = np.sqrt(1 - beta) * x + np.sqrt(beta) * np.random.normal(size=x.shape)
        level = process.Process(BETAS, "noise").level(ops.array([300.0]), rank=1)
        jumped = process.add_noise(0.7, np.random.normal(size=x.shape).astype("float32"), level)
        assert scipy.stats.ks_2samp(x, to_numpy(jumped)).pvalue > 0.01

    def test_one_merged_noise_gives_the_same_gradient_with_less_variance(self):
        t, count, weights = 100, 2_000_000, np.array([0.3, -0.2])
        clean, earlier, last = np.random.normal(size=(3, count))
        level = process.Level(np.sqrt(KEPT[t]), np.sqrt(1 - KEPT[t]))
        share = np.sqrt(BETAS[t]) / level.noise
        merged = np.sqrt(1 - share**2) * earlier + share * last
        x = process.add_noise(0.5 * clean + 0.4, merged, level)
        features = np.stack([x, np.tanh(x) ** 2])
        output = weights @ features
        ours = (output - process.target("noise", clean, merged, level)) * features
        # The separate form's gradient, divided by its factor.
        separate = (share * output - last) * share * features / share**2
        error = 4 * separate.std(axis=1) / np.sqrt(count)
        assert np.all(np.abs(ours.mean(axis=1) - separate.mean(axis=1)) < error)
        assert np.all(np.abs(ours.mean(axis=1)[0]) > 3 * error[0])
        assert np.all(ours.var(axis=1) < separate.var(axis=1) / 10)

    @given(strategies.floats(0.01, 0.99), strategies.sampled_from(list(process.PREDICTIONS)))
    def test_a_perfect_prediction_gives_back_both_parts(self, kept, kind):
        level, (clean, epsilon) = process.Level(kept**0.5, (1 - kept) ** 0.5), (0.3, -1.2)
        inputs = (
            process.target(kind, clean, epsilon, level),
            process.add_noise(clean, epsilon, level),
        )
        assert process.estimate_clean(kind, *inputs, level) == pytest.approx(clean)
        assert process.estimate_noise(kind, *inputs, level) == pytest.approx(epsilon)

    @pytest.mark.parametrize("sampler", SAMPLERS)
    def test_every_sampler_recovers_a_gaussian_mixture(self, sampler):
        x = run(
            sampler,
            25 if sampler == "dpm++" else 400,
            mixture_denoiser,
            np.random.normal(size=5000),
        )
        assert scipy.stats.kstest(x, mixture_cdf).statistic < 0.025

    def test_the_solver_beats_ddim_at_equal_cost(self):
        start = np.linspace(-2, 2, 200)
        exact = run("ddim", 1000, mixture_denoiser, start)
        ddim, solver = (
            np.abs(run(s, 20, mixture_denoiser, start) - exact).mean() for s in ("ddim", "dpm++")
        )
        assert solver < ddim / 2

    @pytest.mark.parametrize("sampler", SAMPLERS)
    @pytest.mark.parametrize("steps", [1, 7, 50, 1000])
    def test_few_steps_stay_on_the_path_to_a_single_image(self, sampler, steps):
        def denoise(x, signal, noise):
            assert abs(x.mean() - signal * 0.8) < 0.1 * noise + 0.01
            assert sampler == "large" or x.std() == pytest.approx(noise, rel=0.08)
            return np.full_like(x, 0.8)

        x = run(sampler, steps, denoise, np.random.normal(size=4000), "trailing")
        np.testing.assert_allclose(x, 0.8, atol=1e-6)

    def test_repeats_stay_on_the_level_that_they_visit(self):
        t = samplers.visited_steps(1000, 7, "trailing")
        plan = samplers.with_repeats(samplers.ancestral(t, KEPT[t]), KEPT[t], 3)
        np.testing.assert_array_equal(plan.t, t.repeat(3))
        signal = plan.noisy * plan.signal + plan.estimate
        noise = np.hypot(plan.noisy * plan.noise, plan.fresh_noise)
        np.testing.assert_allclose(signal, [*plan.signal[1:], 1], atol=1e-6)
        np.testing.assert_allclose(noise, [*plan.noise[1:], 0], atol=1e-6)

    def test_both_variances_match_their_formulas(self):
        t = np.arange(999, -1, -1)
        posterior = BETAS[1:] * (1 - KEPT[:-1]) / (1 - KEPT[1:])
        for variance, expected in (("small", posterior), ("large", BETAS[1:])):
            fresh = samplers.ancestral(t, KEPT[t], variance).fresh_noise
            np.testing.assert_allclose(fresh**2, [*expected[::-1], 0], rtol=1e-5)

    @pytest.mark.parametrize("spacing", samplers.SPACINGS)
    def test_any_step_count_gives_falling_steps_in_range(self, spacing):
        for count in range(1, 1001):
            t = samplers.visited_steps(1000, count, spacing)
            assert len(t) == count and t[0] <= 999 and t[-1] >= 0 and np.all(np.diff(t) < 0)
        with pytest.raises(ValueError, match="from 1 to 1000"):
            samplers.visited_steps(1000, 1001, spacing)

    def test_the_short_schedule_lands_on_the_published_steps(self):
        betas, short = schedules.linear(50, 1e-4, 0.05), [1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5]
        expected = [0, 0.8941, 4.0867, 10.4518, 22.9925, 42.9186]
        np.testing.assert_allclose(schedules.matching_steps(betas, short), expected, atol=1e-4)
        with pytest.raises(ValueError, match="trained down to"):
            schedules.matching_steps(betas, [0.9])

    @given(strategies.integers(2, 200))
    def test_the_bounds_sampled_terms_stand_for_all_steps(self, count):
        terms = bound.terms_to_sum(200, count, np.random.default_rng(0))
        assert len(terms) == count and terms[0] == (0, 1) and sum(w for _, w in terms) == 200

    def test_the_bounds_terms_match_torch(self):
        from torch import tensor
        from torch.distributions import Normal, kl_divergence

        levels = np.linspace(-1, 1, 256)[:, None]
        costs = bound.step_term(BETAS, 0, "large", levels, np.full((256, 1), 0.995))
        assert np.exp(-costs).sum() == pytest.approx(1)
        weight = BETAS[9] * np.sqrt(KEPT[8]) / (1 - KEPT[9])
        true = Normal(tensor(weight * 0.5), tensor(BETAS[9] * (1 - KEPT[8]) / (1 - KEPT[9])).sqrt())
        expected = kl_divergence(true, Normal(tensor(weight * 0.4), tensor(BETAS[9]).sqrt()))
        term = bound.step_term(BETAS, 9, "large", np.array([[0.5]]), np.array([[0.4]]))
        assert term[0] == pytest.approx(float(expected))
