"""An MCP server on standard streams, with as many tools as its argument says. Each tells how it was called."""

import json
import sys

from catalogues import catalogue


def result(method, params):
    if method == "initialize":
        about = {"name": "office", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        functions = [each["function"] for each in catalogue(int(sys.argv[1]))]
        return {"tools": [{"inputSchema": each.pop("parameters"), **each} for each in functions]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": f"Ran {params['name']} on {params['arguments']['number']}."}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            answer = {"jsonrpc": "2.0", "id": request["id"], "result": result(request["method"], request.get("params"))}
            print(json.dumps(answer), flush=True)
