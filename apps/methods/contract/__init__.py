"""Each operation is declared here, once. Validation, the bridge's tools and the reference all come from this."""

from apps.errors import Invalid
from apps.methods.contract import biomni, coscientist, internagent, raven
from apps.methods.contract.terms import Method

METHODS = {method.id: method for method in (internagent.METHOD, biomni.METHOD, coscientist.METHOD, raven.METHOD)}


def method_named(name: str) -> Method:
    if (method := METHODS.get(name.strip().lower())) is None:
        raise Invalid("unknown_method", f"There is no method {name[:100]!r}. These exist: {', '.join(METHODS)}.")
    return method
