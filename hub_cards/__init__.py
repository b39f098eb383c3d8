"""Card templates, installed as dvpf.hub_cards."""
