"""How far one runner's outputs are from another's."""
