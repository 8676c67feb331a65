"""Runs the user's own model, whose results an export must match."""
