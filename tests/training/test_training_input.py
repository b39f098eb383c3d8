import numpy as np
import pytest

import dvpf
from support import QUICK, people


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
        (spoiled("task", 6, None), {"utility": "task"}, "row 7 .*missing"),
        (spoiled("embedding", 6, np.full(12, -9999)), {}, "row 7 .*far from the other rows"),
        (people(), {"model": "mixture", "utility": "task"}, "for vectors without --utility"),
        (people(), {"min_tmr": 95}, "--min-tmr is a share"),
        ({**people(), "group": ["a"] * 300}, {}, "only one class"),
        ({**people(), "group": np.arange(300)}, {}, "row id"),
        ({**people(), "group": np.linspace(0, 1, 300)}, {"bins": 0}, "continuous"),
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
        dvpf.train(people(60, 4), "identity", recipe=QUICK, latent_dim=5)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "too rare to protect" in messages and "too few for 12 dimensions" in messages


def test_a_users_own_recipe_file_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: default")
    with pytest.raises(dvpf.DvpfError, match="holds other files"):
        dvpf.train(people(), "group", output_dir=tmp_path, resume=True)
