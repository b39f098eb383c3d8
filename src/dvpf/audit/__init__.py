"""An audit: `data` chooses its rows, `runner` measures the `sections` on its `vectors`, and `gate` judges them."""
