"""Large lists of tools, such as a few MCP servers make."""

from itertools import islice, product

THINGS = (
    *("invoice", "customer", "ticket", "shipment", "meeting", "playlist", "recipe", "photo", "contract", "employee"),
    *("flight", "hotel", "coupon", "server", "database", "survey", "podcast", "warehouse", "refund", "newsletter"),
)
ACTIONS = {
    "get": "Fetch the details of one {}.",
    "create": "Make a new {}.",
    "delete": "Remove one {} for good.",
    "archive": "Put one {} away, so that it is no longer listed.",
    "share": "Send a link to one {} to a colleague.",
    "rename": "Give one {} another title.",
    "lock": "Stop all changes to one {}.",
    "export": "Write one {} to a spreadsheet.",
    "restore": "Bring back one {} from the bin.",
    "duplicate": "Make a copy of one {}.",
}


def tool(name, description="", **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def catalogue(count):
    """Up to 200 tools in chat's form, such as `archive_invoice`, each of which takes a `number`."""
    return [
        tool(
            f"{action}_{thing}",
            f"{ACTIONS[action].format(thing)} It answers with the record as it stands afterwards.",
            number={"type": "integer", "description": f"The number of the {thing}, as it is shown on its page."},
        )
        for action, thing in islice(product(ACTIONS, THINGS), count)
    ]
