"""From an error or a node to the line of the user's model, and what of that is shipped."""
