"""Why a request or an attempt failed, in a sentence that may be stored.

A failure's own message may quote the prompt, as providers echo it. So the message only chooses one of the sentences
here, and none of its words is kept.
"""

from __future__ import annotations

import re

from gateway.failures import Declined, Failure, Kind, MalformedToolCall, NeedsWorkaround, NoRoom, Refused

_OF_STATUS = {
    401: "The backend refused Stoker's credentials. Check its `api_key`.",
    403: "The provider does not allow this request with the backend's `api_key`.",
    404: "The backend does not have the model, the endpoint, or something that the request refers to.",
    413: "The request is larger than the backend takes.",
    429: "The backend is limiting the rate of requests.",
    500: "The backend had an error of its own. Its log may say more.",
    502: "A proxy in front of the backend got no answer from it.",
    503: "The backend is overloaded, or is still loading.",
    504: "A proxy in front of the backend gave up waiting for it.",
    529: "The provider is overloaded.",
}
_OF_WORDS = {
    r"^it refused Stoker's credentials": _OF_STATUS[401],
    r"^it answered 5\d\d: .*(?:out of|insufficient) memory": "The backend ran out of memory.",
    r"^it answered 4\d\d: .*(?:content[_ ](?:filter|policy|management)|usage polic)": "A content filter refused it.",
    r"^(?!it answered).*`timeouts\.first_token`": "The backend did not begin to answer within `timeouts.first_token`.",
    r"^(?!it answered).*`timeouts\.idle`": "The backend fell silent for longer than `timeouts.idle`.",
    r"^could not connect.*does not resolve": "Stoker could not connect: the host's name does not resolve.",
    r"^could not connect.*TLS": "Stoker could not connect: the TLS handshake or the certificate was refused.",
    r"^could not connect": "Stoker could not connect. Is the backend running?",
    r"^(?!it answered).*closed a connection": "The backend closed a connection that had been kept open.",
    r"^Stoker is shutting down": "Stoker shut down before the answer was complete.",
}
_OF_KIND: dict[Kind, str] = {
    "invalid_request": "The request was not valid, or asked for something that no backend of its route can do.",
    "context_overflow": "The prompt did not fit the context window.",
    "budget_spent": "What was left of a budget could not pay for it.",
    "out_of_credit": "The account with the provider is out of credit.",
    "forbidden": "Its key may not use the model that it asked for.",
    "model_not_found": "No route, backend or alias has the name that it asked for.",
    "too_large": "The request was larger than Stoker takes.",
    "rate_limited": "It met a rate limit, or a backend that was cooling down after failures.",
    "internal": "Stoker had a fault of its own. Its log has more, under this request's id.",
    "upstream_error": "The backend's answer broke off, held an error, or could not be read.",
    "unavailable": "A backend, or the ledger that a budget needs, was not available.",
    "overloaded": "Too many requests were waiting for the backend. `max_queue` sets how many may.",
    "timeout": "The backend took too long.",
}
_OF_CLASS: dict[type[Failure], str] = {
    MalformedToolCall: "The model made a tool call whose arguments are not a JSON object.",
    Declined: "The backend's API has no form for this request.",
    NeedsWorkaround: "The backend refused a part of the request, which Stoker can send another way.",
    NoRoom: "Other requests' bodies left no room for its own. `server.body_memory` sets how much they may take.",
    Refused: "The backend refused the request. Its words may quote the prompt, so they are not kept.",
}


def cause_of(failure: Failure) -> str:
    """The most particular sentence that fits. The message must not have been given the backend's name yet."""
    if failure.kind in ("context_overflow", "out_of_credit"):  # these come with any status
        return _OF_KIND[failure.kind]
    worded = (cause for words, cause in _OF_WORDS.items() if re.search(words, failure.message, re.IGNORECASE))
    status = None if failure.kind == "invalid_request" else failure.upstream_status
    return (
        next(worded, None)
        or _OF_STATUS.get(status or 0)
        or _OF_CLASS.get(type(failure))
        or _OF_KIND.get(failure.kind, f"It was refused: {failure.kind.replace('_', ' ')}.")
    )
