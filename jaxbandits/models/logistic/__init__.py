"""Chances whose logits are linear in θ."""
