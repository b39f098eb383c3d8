import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

import dvpf
from support import BRIEF, people

pytestmark = pytest.mark.usefixtures("brief_attacks")
TOO_FEW_ROWS = "The check fits on about 20 rows, and a funnel needs 20 beside those that it holds out for validation."
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_dict_unchanged",
        "check_dont_overwrite_parameters",
        "check_estimators_dtypes",
        "check_estimators_fit_returns_self",
        "check_estimators_nan_inf",
        "check_estimators_overwrite_params",
        "check_f_contiguous_array_estimator",
        "check_fit2d_1feature",
        "check_fit2d_predict1d",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_n_features_in_after_fitting",
        "check_readonly_memmap_input",
    ],
    TOO_FEW_ROWS,
)


class OnRepeatedRows(dvpf.FunnelTransformer):
    def fit(self, X, y):
        return super().fit(np.concatenate([X] * 4), np.concatenate([y] * 4))


@pytest.mark.slow
def test_scikit_learns_own_checks():
    results = check_estimator(
        dvpf.FunnelTransformer(recipe=BRIEF, epochs=0), expected_failed_checks=EXPECTED_FAILURES, on_skip=None
    )
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "xfail"}
    assert failed.keys() == EXPECTED_FAILURES.keys()
    assert all("too few rows" in str(error) for error in failed.values())


@pytest.mark.slow
def test_the_checks_that_lack_rows_pass_with_more():
    checks = estimator_checks_generator(OnRepeatedRows(recipe=BRIEF, epochs=0, latent_dim=1))
    lacking = [(estimator, check) for estimator, check in checks if check.func.__name__ in EXPECTED_FAILURES]
    assert len(lacking) >= len(EXPECTED_FAILURES)
    for estimator, check in lacking:
        check(estimator)


@pytest.mark.slow
def test_scikit_learn_transformer():
    rows = people(500)
    x, y = rows["embedding"], rows["task"]
    assert dvpf.FunnelTransformer(recipe=BRIEF, epochs=0, latent_dim=5).fit_transform(x, rows["group"]).shape == (
        1000,
        5,
    )
    pipeline = make_pipeline(dvpf.FunnelTransformer(epochs=30), LogisticRegression())
    assert pipeline.fit(x, y, funneltransformer__sensitive=rows["group"]).score(x, y) > 0.9


def test_several_attributes_are_never_reshaped():
    rows = people()
    x, both = rows["embedding"], [rows["group"], rows["task"].astype(str)]
    by_list, by_table = (
        dvpf.FunnelTransformer(recipe=BRIEF, epochs=0).fit(x, sensitive=s).transform(x)
        for s in (both, np.stack(both, 1))
    )
    np.testing.assert_array_equal(by_list, by_table)
    with pytest.raises(dvpf.DvpfError, match="one row of labels per row"):
        dvpf.FunnelTransformer(recipe=BRIEF, epochs=0).fit(x, np.concatenate(both))
