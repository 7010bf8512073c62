"""A workflow that leaves what real ones do: inputs, arguments, facts, costs, a gate, and sometimes an error."""

import holdshort as hs


@hs.step
def fetch(order: str) -> dict[str, str]:
    hs.memory.put("address", f"{order} Harbour Street")
    return {"order": order, "item": "kettle", "total": "48.00"}


@hs.step
def check(order: str, rule: int) -> str:
    return f"Rule {rule} holds for order {order}."


@hs.step(retries=0)
def assess(complaint: str) -> int:
    hs.memory.get("address")
    hs.report(confidence=0.9, cost=0.002)
    if "warranty" in complaint:
        raise RuntimeError("The warranty service did not answer.")
    return 12


@hs.action(title="Refund {amount} for order {order}")
def refund(order: str, amount: int) -> str:
    return f"receipt-{order}"


@hs.workflow
def claim(order: str, complaint: str) -> str:
    fetch(order)
    for rule in range(9):
        check(order, rule)
    return refund(order, assess(complaint))
