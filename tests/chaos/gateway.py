"""An MCP client behind the gateway. Run as a program, this is the MCP server, whose one tool writes to the ledger."""

import json
import os
import secrets
import subprocess
import sys
import threading
import time

from tests.chaos.ledger import VARIABLE, Ledger


class Gateway:
    def __init__(self, deployment):
        env = deployment.env | {
            "HOLDSHORT_URL": deployment.url,
            "HOLDSHORT_TOKEN": deployment.api("bot", "agent").token,
        }
        command = [sys.executable, "-m", "holdshort", "mcp", "--", sys.executable, "-m", __name__]
        with (deployment.directory / "logs" / "gateway.log").open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(command, env={k: str(v) for k, v in env.items()}, text=True, **pipes)
        self.answers, self._sending = {}, threading.Lock()  # by the request's id

    def __enter__(self):
        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "chaos", "version": "1"}}
        self._send(id=0, method="initialize", params=client)
        assert "result" in json.loads(self._process.stdout.readline())
        self._send(method="notifications/initialized")
        threading.Thread(target=self._read, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        try:
            self._process.wait(20)
        finally:
            self._process.kill()

    def call(self, thing, amount):
        self._send(
            id=thing, method="tools/call", params={"name": "wire", "arguments": {"thing": thing, "amount": amount}}
        )

    def _send(self, **message):
        with self._sending:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=self._process.stdin, flush=True)

    def _read(self):
        with self._process.stdout:
            for message in map(json.loads, self._process.stdout):
                self.answers[message.get("id")] = message


def serve():
    from mcp.server.mcpserver import MCPServer

    server, ledger = MCPServer("bank", log_level="WARNING"), Ledger(os.environ[VARIABLE])

    @server.tool()
    def wire(thing: str, amount: int) -> str:
        receipt = secrets.token_hex(6)
        ledger.write("began", thing, call=receipt, key=receipt)
        ledger.write("done", thing, action="wire", amount=amount, receipt=receipt, call=receipt, key=receipt)
        time.sleep(0.1)
        return receipt

    server.run()


if __name__ == "__main__":
    serve()
