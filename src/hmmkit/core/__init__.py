"""What every layer shares: parts and their parameters, data, the lowered form, errors."""
