"""The stages of an export, in their order."""
