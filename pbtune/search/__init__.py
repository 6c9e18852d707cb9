"""Which trial is next. Optuna proposes and prunes them."""
