"""Attackers that know how releases were blinded. They sum over the lost signs, guess them, or need none."""
