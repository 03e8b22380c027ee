"""A stored plan, less what the catalogue has since learnt to be unsafe."""

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.terms import Version, format_version
from tuner.plan import Note, Pin, Plan

_OF_RULES = (Promise.CONTIGUOUS,)  # no release has made a rule that needs it without it


def without_known_faults(plan: Plan, version: Version) -> tuple[Plan, list[Note]]:
    """With a note, by collective, of each thing left out."""
    notes = []

    def keeps(candidate: Candidate, via: Delivery, promises: tuple[Promise, ...] = ()) -> bool:
        faults = faults_of(candidate, version, via, promises)
        for fault in faults[:1]:
            flag = f", with {fault.unless.value} if that holds" if fault.unless else ""
            what = "pin" if via is Delivery.ENVIRONMENT else "rule"
            text = (
                f"the {what} for {candidate} is left out, since on "
                f"MPICH {format_version(version)} {fault.effect}. Its times no longer apply; "
                f"search again with another --seed or --out{flag}."
            )
            notes.append((candidate.collective, text))
        return not faults

    safe = Plan(
        tuple(rule for rule in plan.rules if keeps(rule.candidate, Delivery.FILE, _OF_RULES)),
        tuple(
            pin for pin in plan.pins if keeps(pin.candidate, Delivery.ENVIRONMENT, _promised(pin))
        ),
        tuple(rule for rule in plan.selector_rules if keeps(rule.candidate, Delivery.PRELOAD)),
    )
    return safe, list(dict.fromkeys(notes))


def _promised(pin: Pin) -> tuple[Promise, ...]:
    """No release has pinned allreduce without the promise of commutative operations."""
    return (Promise.COMMUTATIVE, *([Promise.NO_SPAWN] if pin.assumes_no_spawn else []))
