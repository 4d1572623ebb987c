"""The model, and everything between its formulas and the user's data."""
