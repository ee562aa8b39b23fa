"""A stdio server that answers from a table: its argument maps each method to a result, or to {"error": ...}.

A table too long for a command line is in a file, which the argument names.
"""

import json
import sys
from pathlib import Path

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "scripted", "version": "1"},
}
table = sys.argv[1] if sys.argv[1].startswith("{") else Path(sys.argv[1]).read_text()
answers = {"initialize": HELLO, "tools/list": {"tools": []}, **json.loads(table)}
sys.stdout.write(answers.get("before", ""))
for line in sys.stdin:
    request = json.loads(line)
    answer = answers.get(request.get("method"), {"error": {"code": -32601, "message": "No such method."}})
    if "id" in request and answer is not None:
        outcome = answer if "error" in answer else {"result": answer}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
sys.stdout.write(answers.get("after", ""))
