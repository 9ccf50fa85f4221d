"""The record, its terms, budgets, histograms and units. It imports nothing else of ours."""
