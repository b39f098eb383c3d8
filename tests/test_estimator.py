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
