"""Pure policy: shapes, prices, estimates, and the ranked decision with its reasons."""
