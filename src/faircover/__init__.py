"""Fair conformal prediction."""
