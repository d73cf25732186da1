"""From a log and a policy to a `Report`: nuisance fits, estimates, diagnostics and the verdict."""
