import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import dvpf
from support import people


def test_scikit_learn_transformer():
    rows = people(500)
    x, y = rows["embedding"], rows["task"]
    assert dvpf.FunnelTransformer(epochs=0, latent_dim=5).fit_transform(x, rows["group"]).shape == (1000, 5)
    pipeline = make_pipeline(dvpf.FunnelTransformer(epochs=30), LogisticRegression())
    assert pipeline.fit(x, y, funneltransformer__sensitive=rows["group"]).score(x, y) > 0.9


def test_several_attributes_are_never_reshaped():
    rows = people()
    x, both = rows["embedding"], [rows["group"], rows["task"].astype(str)]
    by_list, by_table = (
        dvpf.FunnelTransformer(epochs=0).fit(x, sensitive=s).transform(x) for s in (both, np.stack(both, 1))
    )
    np.testing.assert_array_equal(by_list, by_table)
    with pytest.raises(dvpf.DvpfError, match="one row of labels per row"):
        dvpf.FunnelTransformer(epochs=0).fit(x, np.concatenate(both))
