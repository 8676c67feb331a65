"""What an export stores, and how it replaces what was there."""
