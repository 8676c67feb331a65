"""The user's samples, and the inputs that are made up to verify on."""
