"""The two fixed instances: one for each specialist."""

from apps.methods.models import Scope
from apps.methods.raven.records import Batch
from apps.methods.raven.roster import unsupported


def bind(scope: Scope, batch: Batch, actor: str, instance_id: str) -> str:
    """Give a specialist its id for this batch, which the caller saves. The other specialist may never use that id."""
    wanted = instance_id[:200]
    if (bound := batch.instances.get(actor)) is None:
        for other in (batch, *Batch.all(scope)):
            if any(name != actor and its == wanted for name, its in other.instances.items()):
                raise unsupported("an instance that moves between specialists. Each needs an id of its own")
    elif bound != wanted:
        raise unsupported(f"instances beyond the two fixed ones. In this batch {actor} is {bound!r}")
    batch.instances[actor] = wanted
    return wanted
