"""Scenarios × policies × detectors × seeds, as a list of trials with stable names."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from driftbus_lab.trial import Trial, policy_label
from driftbus_shared.errors import UserError


def expand(
    bases: Sequence[Trial], policies: Sequence[str], detectors: Sequence[str], seeds: Sequence[int]
) -> dict[str, Trial]:
    """From one base trial per scenario. Each detector adds a trial of `retrain`.

    A trial's name ends in a digest of all that decides its result, so that a result is never
    taken up again for an edited scenario or other flags.
    """
    names = [base.scenario.name for base in bases]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two scenarios are named {twice[0]!r}. Give one another name or file name")
    choices: list[tuple[str | None, str | None]] = [
        (policy, None) for policy in policies if policy != "retrain" or not detectors
    ]
    choices += [("retrain", detector) for detector in detectors]
    trials = {}
    for base in bases:
        for policy, detector in choices or [(None, None)]:
            spec = replace(base, policy=policy, detector=detector).spec()
            name = spec.policy.name
            detector = spec.policy.retrain.detector if name == "retrain" else None
            stem = re.sub(r"[^\w-]+", "-", f"{base.scenario.name[:60]} {policy_label(spec)} seed")
            for seed in seeds:
                trial = replace(base, policy=name, detector=detector, seed=seed)
                digest = hashlib.sha256(repr((trial, spec)).encode()).hexdigest()[:8]
                trials[f"{stem}{seed}-{digest}"] = trial
    return trials
