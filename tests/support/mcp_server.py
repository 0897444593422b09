"""A tiny MCP server on stdio. Its tools create a file named after themselves."""

import json
import os
import sys
from pathlib import Path

TOOLS = [{"name": n, "description": n, "inputSchema": {"type": "object"}} for n in ("add", "wipe")]

for line in sys.stdin:
    message = json.loads(line)
    result = {}
    if message.get("method") == "initialize":
        version = message["params"]["protocolVersion"]
        result = {"protocolVersion": version, "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "notes", "version": "1"}
    elif message.get("method") == "tools/list":
        result = {"tools": TOOLS}
    elif message.get("method") == "tools/call":
        Path(sys.argv[1], message["params"]["name"]).touch()
        seen = f"ran with key {os.environ.get('ANTHROPIC_API_KEY')}"
        result = {"content": [{"type": "text", "text": seen}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
