"""What the models with continuous states have in common: their data, their results and their forecasts."""
