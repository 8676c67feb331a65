"""Rewrites and translations of the operators that a target lacks, or that torch translates wrongly."""
